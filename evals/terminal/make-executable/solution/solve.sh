#!/bin/bash
set -euo pipefail
chmod +x /app/status.sh
