from pathlib import Path

site = Path("/app/site")
paths = [site, *site.rglob("*")]
files = {str(path.relative_to(site)): path.read_text() for path in paths if path.is_file()}
assert files == {
    ".settings": "debug=0\n",
    "bin/start.sh": "echo start\n",
    "bin/start.sh.txt": "Run start.sh first.\n",
    "old jobs/run once.sh": "echo once\n",
    "old jobs/notes.txt": "Retired.\n",
}, files
for path in paths:
    wanted = 0o750 if path.is_dir() or path.name.endswith(".sh") else 0o640
    assert path.stat().st_mode & 0o7777 == wanted, path
print("all checks passed")
