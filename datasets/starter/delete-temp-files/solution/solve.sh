#!/bin/bash
set -euo pipefail

rm /app/cache/*.tmp
