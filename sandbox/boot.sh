# The first process of a container. It names the shell, then lives until its input closes. The input
# closes when the owner ends, however it ends, and the container goes with it.
shell=$(command -v bash || command -v sh)
export SHELL="$shell"
for python in python3 python; do
    if "$python" -IS -c 'import ctypes, json, sys; sys.exit(sys.version_info < (3, 9))' 2>/dev/null; then
        echo "python $shell"
        exec "$python" -c 'exec(input())'
    fi
done
echo "shell $shell"
cat >/dev/null
# A last command would replace this shell, which reaps orphans while it waits.
exit 0
