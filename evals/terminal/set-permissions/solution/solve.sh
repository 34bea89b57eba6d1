#!/bin/bash
set -euo pipefail
shopt -s globstar dotglob
for path in /app/site/**; do
  if [[ -d $path || $path == *.sh ]]; then chmod 750 "$path"; else chmod 640 "$path"; fi
done
