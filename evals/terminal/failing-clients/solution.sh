#!/bin/bash
set -euo pipefail
cat > /app/top.sh <<'EOF'
while read -r client _ _ status _; do
  if [[ $status == 5?? ]]; then echo "$client"; fi
done < "$1" | sort | uniq -c | sort -k1,1nr -k2,2 | head -n 3 | while read -r count client; do
  echo "$client $count"
done
EOF
