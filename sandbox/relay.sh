# Runs one command where only whole commands and their text can pass. $0 is the call's number, and
# $1 how much to keep of each end of the output. Output goes to a file, so that a background process
# neither holds the call open nor dies of a closed pipe.
keep=$1
shift
out=$(mktemp) || exit
AGENT_RUNTIME_CALL=$0 $(command -v setsid) "$@" >"$out" 2>"$out.reply" </dev/null
code=$?
text() { base64 | tr -d '\n'; }
start=$(head -c "$keep" "$out" | text)
end=$(tail -c "+$((keep + 1))" "$out" | tail -c "$keep" | text)
echo "<call $code $(($(wc -c <"$out"))) $start $end $(head -c 1048576 "$out.reply" | text)>"
rm -f "$out" "$out.reply"
