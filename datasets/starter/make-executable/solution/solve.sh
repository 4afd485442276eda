#!/bin/bash
set -euo pipefail

chmod +x /app/backup.sh
