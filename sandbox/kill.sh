# Kills the processes of call $0, and their groups, in an image without Python.
found=yes
while [ -n "$found" ]; do
    found=
    for folder in /proc/[0-9]*; do
        if tr '\0' '\n' <"$folder/environ" | grep -qx "AGENT_RUNTIME_CALL=$0"; then
            kill -9 "-${folder#/proc/}" || kill -9 "${folder#/proc/}"
            found=yes
        fi
    done
done
