# shellcheck shell=bash
# The MCP servers and the TypeScript client that the tests take from npm.
#
#   source .ci/node.sh
#   start_node [FOLDER]    # installs in the background; in a new temporary folder by default
#   wait_for_node
#
# Exports MCP_NODE_MODULES. Where Node is missing, this installs Debian's, which takes root.

start_node() {
    local folder=${1:-$(mktemp -d)}
    # Not in the background, where it would compete for apt's lock.
    if ! hash node npm npx 2>/dev/null; then
        apt-get update -qq || return
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
            nodejs npm || return
    fi
    export MCP_NODE_MODULES="$folder/node_modules"
    # evals/mcp/mcp.json names the same versions of the servers.
    npm install --prefix "$folder" --save-exact --ignore-scripts --no-audit --no-fund \
        --no-update-notifier --loglevel=error \
        @modelcontextprotocol/server-{filesystem,everything,memory}@2026.8.31 \
        @modelcontextprotocol/sdk@1.32.3 </dev/null &
    npm_pid=$!
}

wait_for_node() {
    wait "$npm_pid"
}
