# Runs one command in an image without Python. $0 is the call's number.
# The engine closes our output soon after the command ends. The second cat then takes over, so that
# a background server is not killed by its next line of log.
pipe=/tmp/.call-$0
if mkfifo "$pipe" 2>/dev/null; then
    { cat; cat >/dev/null; } <"$pipe" 2>/dev/null &
    exec >"$pipe"
    rm "$pipe"
fi
export AGENT_RUNTIME_CALL=$0
[ "$container" = podman ] && [ -n "$!" ] || exec "$@"
# Podman closes our output at once, so wait until cat has passed all of it on, or for 2 s.
copier=$!
"$@"
code=$?
exec >/dev/null 2>&1
trap : USR1
{ sleep 2; kill -USR1 $$; } &
wait "$copier"
kill $!
exit "$code"
