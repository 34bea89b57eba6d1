import json
import subprocess
import tempfile
from pathlib import Path


def expect(layers, wanted):
    folder = Path(tempfile.mkdtemp())
    paths = [folder / f"{9 - index}.json" for index in range(len(layers))]
    for path, layer in zip(paths, layers, strict=True):
        path.write_text(json.dumps(layer))
    got = json.loads(subprocess.check_output(["python3", "/app/merge.py", *paths]))
    assert got == wanted, (layers, got)


expect([{"a": None, "b": {"c": None}, "d": [None]}], {"b": {}, "d": [None]})
expect(
    [{"a": {"b": {"c": 1, "d": 2}}}, {"a": {"b": {"c": None, "e": 3}}}],
    {"a": {"b": {"d": 2, "e": 3}}},
)
expect(
    [{"a": 1, "b": [1], "c": {"x": 1}}, {"a": 0, "b": [], "c": {}}],
    {"a": 0, "b": [], "c": {"x": 1}},
)
expect([{"a": {"x": 1}}, {"a": 5, "b": ""}, {"a": {"y": 2, "z": None}}], {"a": {"y": 2}, "b": ""})
print("all checks passed")
