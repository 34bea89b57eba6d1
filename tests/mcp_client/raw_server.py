"""A stdio server of the first protocol revision, written without the SDK so that it can misbehave.

Its arguments name its quirks.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

QUIRKS = sys.argv[1:]
OBJECT = {"type": "object"}
ODD_SCHEMA = {
    "type": "object",
    "$defs": {"n": {"anyOf": [{"type": "number"}, {"type": "null"}], "default": None}},
    "properties": {"n": {"$ref": "#/$defs/n"}, "s": {"pattern": "(?=a)", "x-own": 1}},
    "additionalProperties": False,
}
TOOLS = [{"name": name, "inputSchema": OBJECT} for name in ("about", "reply", "shout", "die", "no")]
TOOLS += [
    {"name": "odd", "inputSchema": ODD_SCHEMA, "annotations": {"readOnlyHint": False}},
    {"name": "wipe", "inputSchema": OBJECT, "annotations": {"destructiveHint": True}},
]
if "many" in QUIRKS:
    TOOLS += [{"name": f"tool_{i}", "inputSchema": OBJECT} for i in range(3000)]
if "malformed" in QUIRKS:
    TOOLS += [{"name": "broken", "inputSchema": "text"}, 7]


def call(name, arguments):
    if name == "reply":
        return arguments
    if name == "no":
        raise LookupError("not today")
    if name == "shout":
        sys.stderr.write("noise\n" * 500_000)
    if name == "shout" and "flood" in QUIRKS:
        print("x" * 65 * 2**20, end="", flush=True)
    if name == "die" and "parent" in QUIRKS and not os.fork():
        sys.stdin.read()  # A child that keeps every pipe open.
        os._exit(0)
    if name == "die":
        sys.exit(f"fatal: key {os.environ.get('API_KEY')} was refused")
    about = {"pid": os.getpid(), "env": dict(os.environ), "cwd": str(Path.cwd()), "argv": QUIRKS}
    return {"content": [], "structuredContent": about}


def answer(method, params):
    if method == "initialize":
        info = {"name": "raw", "version": "1"}
        return {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "tools/list" and QUIRKS[:1] == ["empty-cursor"]:
        if params.get("cursor") is None or QUIRKS[1] == "starts-again":
            return {"tools": TOOLS[:2], "nextCursor": ""}
        if QUIRKS[1] == "refuses":
            raise LookupError("Invalid cursor")
        return {"tools": TOOLS[2:]}
    if method == "tools/list":
        start = int(params.get("cursor") or 0)
        cursor = "0" if "endless" in QUIRKS else str(start + 100)
        more = {"nextCursor": cursor} if int(cursor) < len(TOOLS) else {}
        return {"tools": TOOLS[start : start + 100], **more}
    if method == "tools/call":
        return call(params["name"], params.get("arguments", {}))
    if "strict" in QUIRKS:
        sys.exit("expected initialize")
    raise LookupError("Method not found")


if "banner" in QUIRKS:
    print("Server listening!", flush=True)
if "meet" in QUIRKS:  # Starts only once two other servers are starting too.
    Path(f"{os.getpid()}.pid").touch()
    while len(list(Path().glob("*.pid"))) < 3:
        time.sleep(0.01)
if "mute" in QUIRKS:
    Path("mute.pid").write_text(str(os.getpid()))
    sys.stdin.read()
for request in map(json.loads, sys.stdin):
    if "id" in request:
        try:
            body = {"result": answer(request["method"], request.get("params") or {})}
        except LookupError as error:
            body = {"error": {"code": -32601, "message": str(error)}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}), flush=True)
if "stubborn" in QUIRKS:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(60)
