#!/bin/bash
set -euo pipefail
cat > /app/dupes.py <<'EOF'
import json, sys
from pathlib import Path

root, groups = Path(sys.argv[1]), {}
for path in root.rglob("*"):
    if path.is_file() and not path.is_symlink() and path.stat().st_size:
        groups.setdefault(path.read_bytes(), []).append(str(path.relative_to(root)))
print(json.dumps(sorted(sorted(group) for group in groups.values() if len(group) > 1)))
EOF
