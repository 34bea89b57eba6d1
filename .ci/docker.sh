# shellcheck shell=bash
# A private Docker engine and the sandbox's images, on a Debian machine, as root, with no pull.
#
#   source .ci/docker.sh
#   trap stop_docker EXIT
#   start_docker [FOLDER]    # holds the socket and the images; a new temporary one by default
#
# Exports DOCKER_HOST, AGENT_RUNTIME_BASE_IMAGE, AGENT_RUNTIME_IMAGE, and TEST_SHELL_IMAGE, an image
# with a shell and no Python.

start_docker() {
    local sandbox
    sandbox=$(cd "$(dirname "${BASH_SOURCE[0]}")/../sandbox" && pwd) || return
    docker_folder=${1:-$(mktemp -d)}
    export DOCKER_HOST="unix://$docker_folder/docker.sock"
    export AGENT_RUNTIME_BASE_IMAGE=agent-runtime-ci-base
    export AGENT_RUNTIME_IMAGE=agent-runtime-ci-sandbox
    export TEST_SHELL_IMAGE=agent-runtime-ci-shell

    _install_docker && _start_engine || return
    _has_image "$TEST_SHELL_IMAGE" || _make_shell_image || return
    _has_image "$AGENT_RUNTIME_BASE_IMAGE" || _make_base_image "$sandbox" || return
    docker build --quiet --network none --build-arg "BASE=$AGENT_RUNTIME_BASE_IMAGE" \
        --tag "$AGENT_RUNTIME_IMAGE" "$sandbox"
}

stop_docker() {
    [ -f "${docker_folder:-}/docker.pid" ] || return 0
    local pid
    pid=$(cat "$docker_folder/docker.pid")
    kill "$pid" || return 0
    for _ in $(seq 150); do
        [ -f "$docker_folder/docker.pid" ] || break
        sleep 0.2
    done
    rm -rf --one-file-system "$docker_folder"/docker-{data,exec} || true
}

_install_docker() {
    local packages=(docker.io mmdebstrap bubblewrap busybox-static python3-pip)
    [ "$(dpkg-query -W -f '${db:Status-Status}\n' "${packages[@]}" 2>&1 | sort -u)" = installed ] &&
        command -v docker >/dev/null && return
    apt-get update -qq || return
    # From Debian 13 on, the client is a package of its own.
    if apt-cache show docker-cli 2>/dev/null | grep '^Package:' >/dev/null; then
        packages+=(docker-cli)
    fi
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}"
}

_start_engine() {
    docker info >/dev/null 2>&1 && return
    # With no bridge and no firewall rules, the machine's network is left alone.
    PATH="$PATH:/usr/sbin:/sbin" setsid dockerd --host "$DOCKER_HOST" \
        --pidfile "$docker_folder/docker.pid" \
        --data-root "$docker_folder/docker-data" --exec-root "$docker_folder/docker-exec" \
        --bridge=none --iptables=false --ip6tables=false --ip-forward=false --ip-masq=false \
        </dev/null >"$docker_folder/docker.log" 2>&1 &
    disown
    for _ in $(seq 150); do
        docker info >/dev/null 2>&1 && return
        sleep 0.2
    done
    echo "The Docker engine did not start:" >&2
    tail -n 20 "$docker_folder/docker.log" >&2
    return 1
}

_has_image() {
    docker image inspect "$1" >/dev/null 2>&1
}

_make_shell_image() {
    local root="$docker_folder/shell-root" applet
    mkdir -p "$root/bin" && cp /bin/busybox "$root/bin/" || return
    for applet in $(/bin/busybox --list); do
        [ -e "$root/bin/$applet" ] || ln -s busybox "$root/bin/$applet"
    done
    tar -C "$root" -c . | docker import - "$TEST_SHELL_IMAGE" && rm -rf "$root"
}

_make_base_image() {
    local root="$docker_folder/base-root" codename version
    codename=$(. /etc/os-release && echo "$VERSION_CODENAME")
    rm -rf --one-file-system "$root"
    # The machine's own Debian sources and apt options, whatever mirror or proxy they name.
    # shellcheck disable=SC2016
    apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE) $(COMPONENT)' \
        'Identifier: Packages' | awk -v suite="$codename" \
        '$2 == suite && $3 == "main" { print "deb", $0; exit }' >"$docker_folder/sources.list"
    apt-config dump | grep -E '^Acquire::(https?::|Check-|Retries)' >"$docker_folder/apt.conf" || true
    mmdebstrap --quiet --variant=apt --include=python3,python3-pip,procps \
        --aptopt="$docker_folder/apt.conf" "$codename" "$root" "$docker_folder/sources.list" || return

    # The engine has no network, so the base carries the wheels that builds on it will ask for.
    # The tests add iniconfig with `packages=`.
    version=$(chroot "$root" python3 -c 'import sys; print("%d.%d" % sys.version_info[:2])')
    python3 -m pip download --quiet --only-binary=:all: --python-version "$version" \
        --dest "$root/opt/wheels" -r "$1/requirements.txt" iniconfig || return
    printf '[global]\nno-index = true\nfind-links = /opt/wheels\n' >"$root/etc/pip.conf"
    tar -C "$root" -c . | docker import - "$AGENT_RUNTIME_BASE_IMAGE" &&
        rm -rf --one-file-system "$root"
}
