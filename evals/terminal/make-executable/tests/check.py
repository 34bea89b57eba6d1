import hashlib
import subprocess
from pathlib import Path

digest = hashlib.sha256(Path("/app/status.sh").read_bytes()).hexdigest()
assert digest == "5a02f1dfd68317cb89619e9afac6325db9b96d253042d273479a349e0bd9e1e8"
assert subprocess.check_output(["/app/status.sh"]) == b"service is up\n"
print("all checks passed")
