"""Each default holds. The tests aim only at files and listeners of their own."""

import gc
import json
import os
import socket
import subprocess
import sys
import tracemalloc

import pytest

from agent_runtime.sandbox.backends.docker_client import LABEL
from agent_runtime.sandbox.workspace import SANDBOX_ID
from tests.sandbox.support import running


def test_the_network_is_off(box):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = box.python(f"import socket; socket.create_connection({listener.getsockname()})")
    assert "ConnectionRefusedError" in result.text
    assert box.python("[name for _, name in socket.if_nameindex()]").text == "['lo']\n"


def test_the_network_can_be_turned_on(build):
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        build("bubblewrap", network=True) as box,
    ):
        result = box.python(f"import socket; socket.create_connection({listener.getsockname()})")
    assert result.exit_code == 0


def test_no_root_no_capabilities_no_new_privileges(shell):
    lines = shell.bash("cat /proc/self/status").text.splitlines()
    status = {key: value.split() for key, _, value in (line.partition(":") for line in lines)}
    assert status["Uid"] == ["65534"] * 4
    assert status["CapEff"] == status["CapBnd"] == ["0" * 16]
    assert status["NoNewPrivs"] == ["1"]
    assert "Read-only" in shell.bash("touch /new").text


def test_no_variable_or_file_of_the_host_shows(build, kind, tmp_path, monkeypatch):
    monkeypatch.setenv("PLANTED", "planted-value")
    proxies = {"proxies": {"default": {"httpProxy": "http://planted-value.invalid"}}}
    (tmp_path / "config.json").write_text(json.dumps(proxies))
    if os.environ.get("DOCKER_HOST"):  # Otherwise the real configuration may name the engine.
        monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    with build(kind) as box:
        assert "planted-value" not in box.bash("env").text
        assert box.bash(f"test -e {tmp_path}/config.json || test -e {__file__}").exit_code == 1


def test_running_out_of_memory_or_space(build, kind):
    with build(kind, memory="128m") as box:
        for result in (
            box.python("x = b'x' * 400_000_000"),
            box.bash("python3 -c \"b'x' * int('400000000')\""),
        ):
            assert result.exit_code != 0 and "memory" in result.text.lower()
        assert box.python("1").text == "1\n"
        for folder in ("/workspace", "/tmp"):
            assert "No space left" in box.bash(f"head -c 50000000 /dev/zero >{folder}/big").text
        assert box.bash("rm big /tmp/big").exit_code == 0


@pytest.mark.docker
def test_reaching_the_process_limit(build):
    fill = "import subprocess\nfor _ in range(100): subprocess.Popen(['sleep', '921'])"
    with build("docker", processes=40) as box:
        box.write_file("fill.py", fill)
        assert "Resource temporarily unavailable" in box.bash("python3 fill.py").text
        result = box.bash("echo ok | cat")
        assert result.text.startswith("ok\n") and "limit of 40 processes" in result.text
        assert running(box, 921) == 0

        assert "BlockingIOError" in box.python(fill).text
        assert box.bash("echo ok | cat").text.startswith("ok\n")
        assert "variables and imports are gone" in box.python("1").text


@pytest.mark.docker
def test_the_engine_holds_the_limits(build):
    def docker(*arguments):
        return subprocess.check_output(["docker", *arguments], text=True)

    with build("docker", cpus=0.5, memory="256m", runtime="runc"):
        newest = docker("ps", "-q", f"--filter=label={LABEL}={os.getpid()}").split()[0]
        config = json.loads(docker("inspect", newest))[0]["HostConfig"]
    assert config["NanoCpus"] == 500_000_000
    assert config["Memory"] == config["MemorySwap"] == 256 << 20
    assert (config["PidsLimit"], config["Runtime"]) == (512, "runc")


def test_the_worker_outlives_a_kill_of_everything(box):
    box.bash("echo kept >file; kill -9 1; kill -9 -1")
    assert box.bash("cat file").text == "kept\n"


def test_a_workspace_is_shared_and_its_new_files_are_the_users(build, kind, tmp_path):
    folder = tmp_path / 'odd, "name"'
    folder.mkdir()
    (folder / "json.py").write_text("raise SystemExit('shadowed')")
    with build(kind, workspace=folder) as box:
        assert box.bash("cp json.py copy").exit_code == 0
    assert (folder / "copy").stat().st_uid == (os.getuid() or SANDBOX_ID)
    with build(kind, workspace=folder, read_only=True) as box:
        assert "shadowed" in box.read_file("copy").text
        assert "Read-only" in box.write_file("copy", "").text


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_thousand_calls_leak_nothing(build, kind):
    def usage(box):
        count = "import os; sum(name.isdigit() for name in os.listdir('/proc'))"
        worker = box.bash("grep -E '^(VmRSS|FDSize)' /proc/1/status").text.split()
        return {
            "processes": int(box.python(count).text),
            "kernel descriptors": int(box.python("len(os.listdir('/proc/self/fd'))").text),
            "worker descriptor table": int(worker[1]),
            "host descriptors": len(os.listdir("/proc/self/fd")),  # noqa: PTH208
        }, int(worker[3])

    with build(kind) as box:
        usage(box)
        gc.collect()  # Or it would close what earlier tests left, after the first count.
        before, worker_kib = usage(box)
        gc.collect()
        objects = len(gc.get_objects())
        for i in range(500):
            assert box.bash(f"echo {i}").text == box.python(str(i)).text
        gc.collect()
        assert len(gc.get_objects()) - objects < 500
        after, later_kib = usage(box)
    assert after == before
    assert later_kib - worker_kib < 1024


def test_endless_output_is_stopped_and_the_hosts_memory_stays_flat(box):
    tracemalloc.start()
    try:
        result = box.bash("yes")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "Killed after 1 GiB of output" in result.text
    assert peak < 16 << 20
    assert box.bash("echo ok").text == "ok\n"
