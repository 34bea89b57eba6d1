#!/bin/bash
set -euo pipefail
cat > /app/merge.py <<'EOF'
import json, sys

def apply(target, layer):
    target = target if isinstance(target, dict) else {}
    for key, value in layer.items():
        if value is None:
            target.pop(key, None)
        else:
            target[key] = apply(target.get(key), value) if isinstance(value, dict) else value
    return target

result = {}
for name in sys.argv[1:]:
    with open(name) as file:
        result = apply(result, json.load(file))
print(json.dumps(result))
EOF
