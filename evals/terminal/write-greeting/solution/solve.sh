#!/bin/bash
set -euo pipefail
echo 'Good morning' > /app/greeting.txt
