#!/bin/bash
set -euo pipefail

echo "hello factory" >/app/greeting.txt
