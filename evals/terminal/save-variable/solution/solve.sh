#!/bin/bash
set -euo pipefail
echo "$RELEASE_CHANNEL" > /app/channel.txt
