"""Results as MCP carries them: as data, as text for the client's model, and with images."""

import base64
import json
from collections.abc import Sequence
from typing import Any

import mcp_types as types

from agent_runtime._utils.files import Files
from agent_runtime.errors import AgentRuntimeError
from agent_runtime.events import to_jsonable
from agent_runtime.messages import Call, Result, ToolDefinition, encodable

_CANNOT_ASK = (
    "Not run: it needs the user's approval, and this client cannot ask for it (MCP elicitation). "
    "The server's owner can start it with --yes, or give the agent an `approve` function."
)


def of_search(tools: Sequence[ToolDefinition]) -> types.CallToolResult:
    found = [{k: v for k, v in vars(tool).items() if v or k != "instructions"} for tool in tools]
    return _result({"tools": found})


def of_calls(calls: Sequence[Call], notice: str | None) -> types.CallToolResult:
    failed = all(call.error is not None for call in calls)
    data = {"calls": [_outcome(call) for call in calls]}
    return _result(data, calls=calls, notice=notice, failed=failed)


def of_run(result: Result, files: Sequence[Files], notice: str | None) -> types.CallToolResult:
    output, failed = to_jsonable(result.output), result.stop_reason != "answer"
    data = {
        "output": output,
        "stop_reason": result.stop_reason,
        "calls": [_outcome(call) | {"arguments": call.arguments} for call in result.calls],
        "files": list(dict.fromkeys(name for made in files for name in (*made, *made.left_out))),
        "usage": to_jsonable(result.usage),
    }
    text = output if isinstance(output, str) else _json(output)
    if failed:
        text = f"Stopped with no answer: {result.stop_reason}.{_made(result.calls)}"
    return _result(data, text, calls=result.calls, notice=notice, failed=failed)


def of_error(error: AgentRuntimeError, calls: Sequence[Call] = ()) -> types.CallToolResult:
    text = f"{error}{_made(getattr(error, 'calls', calls))}"
    return types.CallToolResult(content=[types.TextContent(text=encodable(text))], is_error=True)


def _result(
    data: dict[str, Any],
    text: str | None = None,
    *,
    calls: Sequence[Call] = (),
    notice: str | None = None,
    failed: bool = False,
) -> types.CallToolResult:
    written = _json(data | {"notice": notice} if notice else data)
    texts = [written] if text is None else [text, notice] if notice else [text]
    content: list[types.ContentBlock] = [types.TextContent(text=encodable(t)) for t in texts]
    content += [
        types.ImageContent(data=base64.b64encode(image.data).decode(), mime_type=image.media_type)
        for call in calls
        for image in call.images
    ]
    return types.CallToolResult(
        content=content, structured_content=json.loads(encodable(written)), is_error=failed
    )


def _outcome(call: Call) -> dict[str, Any]:
    error = _CANNOT_ASK if call.status == "waiting" else call.error
    images = {"images": len(call.images)} if call.images else {}
    return {"name": call.name, "output": call.output, "error": error} | images


def _made(calls: Sequence[Call]) -> str:
    """A caller that gets no answer must still learn what was done."""
    return f"\nIts calls: {_json([_outcome(call) for call in calls])}" if calls else ""


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
