#!/bin/bash
set -euo pipefail

ln -sfn releases/1.5 /app/current
