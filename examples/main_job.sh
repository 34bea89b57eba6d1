#!/bin/sh
# What `make run` runs: parallel calls out of 145 tools, a chain of calls, and sandboxed Python.
set -eu
root=$(dirname "$0")/..

ask() {
    printf '\n> %s\n' "$1"
    agent-runtime run "$@"
}

has_sandbox() {
    docker info >/dev/null 2>&1 || command -v bwrap >/dev/null
}

install_bubblewrap() {
    if command -v apt-get >/dev/null; then
        install='apt-get update -qq && apt-get install -y -qq bubblewrap'
    elif command -v dnf >/dev/null; then
        install='dnf install -y -q bubblewrap'
    elif command -v pacman >/dev/null; then
        install='pacman -S --noconfirm bubblewrap'
    else
        return 0
    fi
    if [ "$(id -u)" = 0 ]; then
        echo "No Docker engine answers, so installing bubblewrap: $install"
        sh -c "$install" >/dev/null || true
    else
        echo "No Docker engine answers. For a sandbox without one, run: sudo sh -c '$install'"
    fi
}

ask "Get the current time in Tokyo, the prime factors of 9009, and the 30th Fibonacci number." \
    --tools "$root/tools" --mcp "$root/tools/mcp/time.json"

ask "Find the 12th Fibonacci number, then write it in Roman numerals." --tools "$root/tools"

has_sandbox || install_bubblewrap
status=0
ask "Use Python to compute the sum of the squares of the numbers from 1 to 100." --sandbox || status=$?
if [ "$status" = 4 ]; then
    echo "Left out: running model-written Python, for want of a sandbox. The message above says how"
    echo "to get one. Then run this again."
else
    exit "$status"
fi
