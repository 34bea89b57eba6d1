#!/bin/bash
set -euo pipefail
cat > /app/late.sql <<'EOF'
SELECT name, COUNT(member_id) AS late
FROM members LEFT JOIN loans ON member_id = id AND COALESCE(returned, '2024-06-01') > due
GROUP BY id ORDER BY late DESC, name;
EOF
