"""A streaming web service, in which each signed-in user has their own orders and conversations.

pip install fastapi
SERVICE_TOKENS='{"a-long-secret": "customer-1"}' uvicorn examples.service:app
curl -N localhost:8000/chats/first -H 'Authorization: Bearer a-long-secret' \\
    -H 'Content-Type: application/json' -d '{"prompt": "Get the status of order 17."}'
"""

import json
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Annotated

from fastapi import Body, Depends, FastAPI, HTTPException, Path
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from agent_runtime import Agent, AgentRuntimeError, Budget, ConfigError, Context

MODEL = os.environ.get("AGENT_RUNTIME_MODEL", "HuggingFaceTB/SmolLM3-3B")
ORDERS = {"customer-1": {17: "shipped"}, "customer-2": {18: "delayed"}}


def order_status(order: int, user: Context[str]) -> str:
    """The status of one of the customer's orders."""
    return ORDERS.get(user, {}).get(order, "You have no such order.")


agent = Agent(MODEL, [order_status], budget=Budget(tokens=20_000, seconds=120))


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    app.state.users = json.loads(os.environ.get("SERVICE_TOKENS", "{}"))
    if not app.state.users:
        raise ConfigError('Set SERVICE_TOKENS to JSON such as {"a-long-secret": "customer-1"}.')
    async with agent:
        yield


app = FastAPI(lifespan=lifespan)


def signed_in(given: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
    users: dict[str, str] = app.state.users
    for token, user in users.items():
        if secrets.compare_digest(token.encode(), given.credentials.encode()):
            return user
    raise HTTPException(401)


@app.post("/chats/{chat}")
async def talk(
    chat: Annotated[str, Path(pattern=r"^[\w-]{1,64}$")],
    prompt: Annotated[str, Body(embed=True, max_length=10_000)],
    user: Annotated[str, Depends(signed_in)],
) -> StreamingResponse:
    async def lines() -> AsyncIterator[str]:
        try:
            events = agent.astream(
                prompt, conversation=f"{user}/{chat}", context=user, cache_scope=user
            )
            async with aclosing(events):  # A client that leaves cancels its run.
                async for event in events:
                    yield json.dumps(event.to_dict()) + "\n"
        except AgentRuntimeError as error:
            yield json.dumps({"type": "error", "error": str(error)}) + "\n"

    return StreamingResponse(lines(), media_type="application/x-ndjson")
