from pathlib import Path

left = {path.name: path.read_text() for path in Path("/app/cache").iterdir()}
assert left == {
    "index.txt": "two entries\n",
    "tmp.txt": "keep this\n",
    "page.tmpl": "Dear reader,\n",
}, left
print("all checks passed")
