import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest

from agent_runtime.errors import ConfigError, SandboxError
from agent_runtime.sandbox import Sandbox, diagnose
from agent_runtime.sandbox.backends.docker_client import LABEL
from tests.docker_support import require
from tests.sandbox.support import eventually, opened, turn


def containers(owner=None):
    label = f"--filter=label={LABEL}={owner or os.getpid()}"
    return subprocess.check_output(["docker", "ps", "-aq", label], text=True).split()


def host_runs(marker):
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if path.read_bytes() == f"sleep\0{marker}\0".encode():
                return True
        except OSError:
            continue
    return False


async def say(box, session, tool, text):
    (output,) = await turn(box, (tool, text), session=session)
    return output.error or output.text


def test_sessions_share_nothing_and_keep_their_own(build, kind):
    async def scenario():
        async with opened(build(kind)) as box:
            await say(box, "a", "python", "x = 1; open('f', 'w')")
            await say(box, "a", "bash", "export V=1")
            assert await say(box, "b", "bash", "ls; echo $V") == "\n"
            assert await say(box, "b", "python", "'x' in dir()") == "False\n"
            await box.open()
            await box.close()
            assert await say(box, "a", "bash", "ls; echo $V") == "f\n1\n"
            await box.end_session("a")
            assert await say(box, "a", "bash", "ls") == ""

    asyncio.run(scenario())


def test_an_entered_sandbox_is_shared_on_purpose(build, kind):
    async def scenario():
        async with build(kind) as box, opened(box):
            await say(box, "a", "python", "x = 1")
            await box.end_session("a")
            assert await say(box, "b", "python", "x") == box.python("x").text == "1\n"

    asyncio.run(scenario())


def test_an_idle_container_closes_and_the_model_is_told_once(build, kind):
    async def scenario():
        async with opened(build(kind, idle_timeout=0.2)) as box:
            assert await say(box, "a", "bash", "touch f; sleep 0.4; ls") == "f\n"
            await asyncio.sleep(0.5)
            assert (await say(box, "a", "bash", "ls")).startswith("[The sandbox restarted")
            assert await say(box, "a", "bash", "ls") == ""

    asyncio.run(scenario())


@pytest.mark.docker
def test_a_container_starts_ahead_of_need_and_none_is_left(build):
    async def scenario():
        async with opened(build("docker")) as box:
            await asyncio.to_thread(eventually, containers)
            (spare,) = containers()
            assert (await say(box, "a", "bash", "echo $HOSTNAME")).strip() == spare

    asyncio.run(scenario())
    assert containers() == []


@pytest.mark.docker
def test_a_container_removed_from_outside_is_replaced(build):
    async def scenario():
        async with build("docker") as box:
            call = asyncio.create_task(turn(box, ("bash", "touch f; sleep 99")))
            await asyncio.to_thread(eventually, lambda: box.bash("ls").text)
            await asyncio.to_thread(subprocess.check_output, ["docker", "kill", *containers()])
            assert "The sandbox stopped" in (await call)[0].text
            assert box.bash("ls").text.startswith("[The sandbox restarted")

    asyncio.run(scenario())
    assert containers() == []


def test_nothing_outlives_a_killed_owner(build, any_kind):
    build(any_kind)  # Skips where this kind is missing.
    image = os.environ.get("TEST_SHELL_IMAGE")
    options = {"image": image} if any_kind == "shell-only" else {"backend": any_kind}
    marker = f"93{os.getpid()}"
    code = f"""from agent_runtime.sandbox import Sandbox
with Sandbox(**{options}) as box: box.bash("trap '' HUP TERM; setsid sleep {marker} & wait")"""
    with subprocess.Popen([sys.executable, "-c", code]) as owner:
        try:
            eventually(lambda: owner.poll() is not None or host_runs(marker), seconds=120)
            assert owner.poll() is None
        finally:
            owner.kill()
    eventually(lambda: not host_runs(marker))
    if any_kind != "bubblewrap":
        eventually(lambda: not containers(owner.pid))


@pytest.mark.docker
def test_the_default_image_builds_once_with_its_packages(monkeypatch, capsys):
    monkeypatch.delenv("AGENT_RUNTIME_IMAGE", raising=False)
    for _ in range(2):
        capsys.readouterr()
        with Sandbox(backend="docker", packages=["iniconfig"]) as box:
            assert box.bash("python3 -c 'import iniconfig' && pip show -q pyarrow").exit_code == 0
    assert capsys.readouterr().err == ""


@pytest.mark.docker
def test_an_unknown_runtime_is_refused():
    with pytest.raises(SandboxError, match=r"no runtime 'absent'.*runc"), Sandbox(runtime="absent"):
        pass


def test_bubblewrap_serves_where_no_engine_answers(monkeypatch, tmp_path):
    require("bubblewrap")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/stopped.sock")
    assert Sandbox().backend == diagnose().backend == "bubblewrap"
    assert "cannot limit: CPU" in diagnose().message
    with pytest.raises(SandboxError, match="Docker"):
        Sandbox("some-image")


def test_with_neither_it_refuses_and_says_what_to_do(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/stopped.sock")
    with pytest.raises(SandboxError, match=r"stopped\.sock: start it.*bubblewrap") as caught:
        Sandbox()
    assert (diagnose().backend, diagnose().message) == (None, str(caught.value))


def test_methods_need_an_open_sandbox(build, kind):
    with pytest.raises(SandboxError, match="with Sandbox"):
        build(kind).bash("true")


@pytest.mark.parametrize(
    "options",
    [
        {"memory": "lots"},
        {"memory": "1m"},
        {"cpus": 0},
        {"timeout": None},
        {"processes": 1},
        {"workspace": "/no/such/folder"},
        {"read_only": True},
        {"packages": "scipy"},
        {"tools": ["zsh"]},
        {"backend": "podman"},
        {"image": "--privileged"},
    ],
    ids=str,
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        Sandbox(**options)
