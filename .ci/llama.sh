# shellcheck shell=bash
# Finds a llama-server for tests/servers, or installs conda-forge's. Source it, then call find_llama.

find_llama() {
    if ! command -v "${LLAMA_SERVER:-llama-server}" >/dev/null; then
        local prefix="${XDG_CACHE_HOME:-$HOME/.cache}/agent-runtime-ci/llama"
        if [[ ! -x $prefix/bin/llama-server ]]; then
            if ! command -v micromamba >/dev/null; then
                echo "The tests need llama-server. Set LLAMA_SERVER, or install micromamba." >&2
                return 1
            fi
            micromamba create --yes --quiet --prefix "$prefix" --override-channels \
                --channel conda-forge 'llama.cpp=9222=cpu*'
        fi
        export LLAMA_SERVER="$prefix/bin/llama-server"
    fi
}
