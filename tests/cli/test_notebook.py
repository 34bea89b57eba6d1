from jupyter_client.manager import run_kernel

SET_UP = """
import asyncio
from agent_runtime import Agent
from agent_runtime.testing import ScriptedModel

cancelled = []

def double(n: int) -> int:
    return 2 * n

async def wait() -> None:
    try:
        print("waiting", flush=True)
        await asyncio.sleep(60)
    finally:
        cancelled.append(True)

turns = [[("double", {"n": 21})], "Blocking.", "Awaited.", "Streamed.", [("wait", {})], "After."]
agent = Agent(ScriptedModel(turns), [double, wait])
"""


def test_an_agent_runs_streams_and_is_interrupted_in_a_real_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))

    def cell(code):
        printed = []

        def hear(message):
            printed.append(message["content"].get("text", ""))
            if printed[-1].startswith("waiting"):
                client.parent.interrupt_kernel()

        reply = client.execute_interactive(code, output_hook=hear, timeout=60, stop_on_error=False)
        return reply["content"].get("ename") or "".join(printed).strip()

    with run_kernel() as client:
        assert cell(SET_UP) == ""
        assert cell("r = agent.run('Go.'); print(r.calls[0].output, r.output)") == "42 Blocking."
        assert cell("print((await agent.arun('Go.')).output)") == "Awaited."
        assert cell("print(next(e.text for e in agent.stream('Go.')))") == "Streamed."
        assert cell("agent.run('Go.')") == "KeyboardInterrupt"
        assert cell("print(cancelled, agent.run('Go.').output)") == "[True] After."
