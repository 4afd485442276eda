#!/bin/bash
set -euo pipefail

tar -xzf /app/site.tar.gz -C /app/site
