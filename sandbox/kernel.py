"""Runs cells of Python as a notebook does. The worker forks it, so it starts warm.

Each line of stdin is a request, and each line of stderr its reply, in JSON. What a cell prints, on
either stream, goes to stdout.
"""

from __future__ import annotations

import ast
import base64
import importlib.util
import io
import json
import linecache
import os
import signal
import sys
import traceback
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MAX_IMAGES = 8
MAX_IMAGE_BYTES = 2 << 20
images: list[bytes] = []  # An empty one was left out.


def serve() -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(2), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(1, 2)
    sys.argv = [""]
    sys.path.insert(0, "")
    sys.meta_path.insert(0, PyplotFinder())
    main = sys.modules["__main__"] = ModuleType("__main__")  # Where pickle looks for classes.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    pid = os.getpid()
    for number, line in enumerate(requests, 1):
        request = json.loads(line)
        if request["directory"]:
            with suppress(OSError):
                os.chdir(request["directory"])
        code = run(request["code"], f"<cell {number}>", vars(main))
        if os.getpid() != pid:  # The cell forked, and only the parent answers.
            os._exit(code)
        shown = [base64.b64encode(png).decode() for png in images if png]
        reply = {"exit_code": code, "images": shown, "images_left_out": len(images) - len(shown)}
        images.clear()
        replies.write(json.dumps(reply).encode() + b"\n")
        replies.flush()


def run(source: str, name: str, namespace: dict[str, Any]) -> int:
    # Fresh streams, in case the last cell closed or replaced them.
    sys.stdin = io.StringIO()
    output = os.fdopen(1, "w", 1, "utf-8", "backslashreplace", closefd=False)
    sys.stdout = sys.stderr = output
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    importlib.invalidate_caches()  # Another call may have just written a module.
    try:
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            execute(source, name, namespace)
            show_figures()
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return int(stop.code or 0)
        print(stop.code)
        return 1
    except BaseException as error:
        report(error)
        return 1
    finally:
        for stream in (output, sys.__stdout__):
            with suppress(OSError, ValueError):
                if stream:
                    stream.flush()
    return 0


def execute(source: str, name: str, namespace: dict[str, Any]) -> None:
    tree = compile(source, name, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
    assert isinstance(tree, ast.Module)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, name, "exec", dont_inherit=True), namespace)
    if isinstance(last, ast.Expr):
        code = compile(ast.Expression(last.value), name, "eval", dont_inherit=True)
        echo(eval(code, namespace))


def echo(value: Any) -> None:
    if hasattr(type(value), "_repr_png_") and isinstance(png := value._repr_png_(), bytes):
        attach(png)
    elif value is not None:
        print(repr(value))


def report(error: BaseException) -> None:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    with os.fdopen(1, "w", encoding="utf-8", errors="backslashreplace", closefd=False) as output:
        with suppress(Exception):
            sys.stdout.flush()
        output.write(text)


def attach(png: bytes) -> None:
    fits = sum(map(bool, images)) < MAX_IMAGES and len(png) <= MAX_IMAGE_BYTES
    images.append(png if fits else b"")


def show_figures(*_: object, **__: object) -> None:
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        try:
            for number in pyplot.get_fignums():
                png = io.BytesIO()
                pyplot.figure(number).savefig(png, format="png", bbox_inches="tight")
                attach(png.getvalue())
        finally:
            pyplot.close("all")


class PyplotFinder:
    """Replaces `pyplot.show` at import. A backend named in MPLBACKEND would break subprocesses."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != "matplotlib.pyplot":
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        load = spec.loader.exec_module

        def load_and_patch(module: Any) -> None:
            load(module)
            module.show = show_figures

        spec.loader.exec_module = load_and_patch
        return spec  # type: ignore[no-any-return]
