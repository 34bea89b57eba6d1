import hashlib
from pathlib import Path

digest = hashlib.sha256(Path("/app/visits.txt").read_bytes()).hexdigest()
assert digest == "a87ad1fcacdc6cdcb937eca550fdc0851046c8456a1d2137afd6f9f476827671"
assert Path("/app/count.txt").read_text().strip() == "37"
print("all checks passed")
