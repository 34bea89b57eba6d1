"""The back end of the Harbor adapter, where only whole commands reach the container."""

import subprocess

import pytest

from agent_runtime._utils.portal import in_thread
from agent_runtime.sandbox import Execution, Sandbox
from agent_runtime.sandbox.borrowed import Relayed
from tests.sandbox.support import running


@pytest.mark.docker
def test_bash_keeps_its_ways_through_a_relay(build):
    with build("shell-only") as owner:
        enter = ["docker", "exec", owner.bash("hostname").text.strip(), "sh", "-c"]

        async def execute(command):
            done = await in_thread(lambda: subprocess.run([*enter, command], capture_output=True))
            return f"A warning from the harness\n{done.stdout.decode()}"

        with Sandbox(backend=Relayed(execute, "/tmp"), timeout=2) as box:
            first = box.bash("pwd; cd /bin; export A='é b'; sleep 71 & echo no >&2; exit 3")
            assert first == Execution("/tmp\nno\n", 3)
            assert box.bash("echo $PWD $A").text == "/bin é b\n"
            long = box.bash("seq 100000").text
            assert long.startswith("1\n") and long.endswith("100000\n") and "left out" in long
            late = box.bash("echo begun; sleep 72")
            assert late.exit_code == 124 and late.text.startswith("begun\n[Timed out")
        assert (running(owner, 71), running(owner, 72)) == (1, 0)
