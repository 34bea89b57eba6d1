"""No two clients share a cache scope, and so no KV cache past the agent's own prefix."""

import pytest
from fastapi.testclient import TestClient

from agent_runtime import Agent
from agent_runtime.run_context import current_run
from tests.serve.support import ALICE, BOB, Obedient, ask, connect, gateway, served


class Recording(Obedient):
    def __init__(self):
        super().__init__()
        self.scopes = []

    async def generate(self, prompt, rules, listen, run=None):
        self.scopes.append(run.cache_scope)
        return await super().generate(prompt, rules, listen, run)


def scope() -> str:
    return current_run.get().cache_scope


@pytest.mark.anyio
async def test_each_token_has_one_scope_for_the_model_and_the_tools():
    of_tools = []
    async with served(Agent(model := Recording(), [scope]), [ALICE, BOB]) as url:
        for token, more in ((ALICE, {}), (BOB, {}), (ALICE, {"conversation": "c"})):
            async with connect(url, token) as client:
                await ask(client, "hello", **more)
                of_tools += await gateway(client, ("scope", {}), **more)
    alice, bob, again = model.scopes
    assert alice == again != bob and of_tools == model.scopes
    assert ALICE not in alice and BOB not in bob


def test_each_user_of_the_example_service_has_a_scope(monkeypatch):
    from examples import service

    monkeypatch.setenv("SERVICE_TOKENS", '{"one": "customer-1", "two": "customer-2"}')
    monkeypatch.setattr(service, "agent", Agent(model := Recording()))
    with TestClient(service.app) as client:
        for token in ("one", "two"):
            headers = {"Authorization": f"Bearer {token}"}
            client.post("/chats/a", json={"prompt": "Hello."}, headers=headers)
    assert model.scopes == ["customer-1", "customer-2"]
