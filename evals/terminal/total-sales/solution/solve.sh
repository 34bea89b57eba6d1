#!/bin/bash
set -euo pipefail
cat > /app/totals.py <<'EOF'
import csv, json, sys
from collections import Counter
from decimal import Decimal

totals = Counter()
with open(sys.argv[1], newline="") as file:
    for row in csv.DictReader(file):
        totals[row["region"]] += int(row["quantity"]) * int(Decimal(row["price"]) * 100)
print(json.dumps(totals))
EOF
