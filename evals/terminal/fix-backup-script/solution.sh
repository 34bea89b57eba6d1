#!/bin/bash
set -euo pipefail
cat > /app/backup.sh <<'EOF'
#!/bin/bash
# Usage: backup.sh SOURCE TARGET
# Copies each regular file under SOURCE, at any depth and hidden or not, to the same relative path
# under TARGET, unless a file with the same bytes is already there. Makes directories as needed and
# deletes nothing. Names may hold spaces and backslashes. Prints only "copied N", where N is the
# number of files copied. If SOURCE is not a directory, it exits with status 1.
shopt -s globstar nullglob dotglob
source=$1
target=$2
[[ -d $source ]] || exit 1

fingerprint() { sha256sum < "$1"; }

count=0
while IFS= read -r path; do
  [[ -f $path ]] || continue
  copy=$target/${path#"$source"/}
  [[ -f $copy && $(fingerprint "$path") == "$(fingerprint "$copy")" ]] && continue
  mkdir -p "$(dirname "$copy")"
  cp "$path" "$copy" && count=$((count + 1))
done < <(printf '%s\n' "$source"/**)
echo "copied $count"
EOF
