#!/bin/bash
set -euo pipefail
cat > /app/versions.py <<'EOF'
import sys

def key(version):
    core, _, suffix = version.partition("-")
    stage, _, number = suffix.partition(".")
    return [int(part) for part in core.split(".")], stage or "z", int(number or 0)

for version in sorted(sys.stdin.read().split(), key=key):
    print(version)
EOF
