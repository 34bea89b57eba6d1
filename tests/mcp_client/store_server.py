"""A stdio server that handles each request on its own thread, and never locks its store."""

import json
import os
import sys
import threading
import time
from pathlib import Path

HINTS = {
    "add": {"readOnlyHint": False, "destructiveHint": False},
    "show": {"readOnlyHint": True},
    "meet": {"readOnlyHint": True},
    "meet_writing": None,
    "edit": {"readOnlyHint": False},
    "wipe": {"destructiveHint": True},
    "die": None,
    "sound": {"readOnlyHint": True},
}
barrier = threading.Barrier(32)
store = []


def call(name, arguments):
    global store
    if name == "die":
        os._exit(1)
    if name == "sound":
        return {"type": "audio", "data": "cG5n", "mimeType": "audio/wav"}
    if name.startswith("meet"):  # Returns only once 32 calls are in flight.
        barrier.wait()
    if name == "add":
        loaded = store
        time.sleep(arguments.get("seconds", 0.02))
        if folder := arguments.get("meet_in"):  # Returns only once another server is here too.
            Path(folder, str(os.getpid())).touch()
            while len(list(Path(folder).iterdir())) < 2:
                time.sleep(0.01)
        store = [*loaded, arguments["item"]]
    return {"type": "text", "text": json.dumps(store) if name == "show" else "ok"}


def answer(request):
    match request["method"]:
        case "initialize":
            return {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "store", "version": "1"},
                "instructions": "Weights are in grams.",
            }
        case "tools/list":
            return {
                "tools": [
                    {"name": name, "inputSchema": {"type": "object"}}
                    | ({"annotations": hints} if hints else {})
                    for name, hints in HINTS.items()
                ]
            }
        case "tools/call":
            params = request["params"]
            return {"content": [call(params["name"], params.get("arguments", {}))]}


def serve(request):
    result = answer(request)
    body = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
    os.write(1, json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}).encode() + b"\n")


for request in map(json.loads, sys.stdin):
    if "id" in request:
        threading.Thread(target=serve, args=(request,), daemon=True).start()
