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
exec "$@"
