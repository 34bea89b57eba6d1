import hashlib
import os
from pathlib import Path

assert not os.path.lexists("/app/draft.txt")
digest = hashlib.sha256(Path("/app/final.txt").read_bytes()).hexdigest()
assert digest == "e973bfbb6379503b276dc81d7da43eb189d517dae9c0299418174155d3234f1e"
print("all checks passed")
