#!/bin/bash
set -euo pipefail

git -C /app/repo switch -c hotfix v1.1
