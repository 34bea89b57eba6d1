import random
import subprocess

cores = ["0.0.0", "0.9.2", "0.9.10", "0.10.0", "2.0.0", "2.0.1000", "2.1.0", "11.0.0"]
suffixes = ["-alpha.2", "-alpha.11", "-beta.0", "-rc.9", "-rc.10", "", ""]
wanted = [core + suffix for core in cores for suffix in suffixes]
text = "\n".join(random.Random(1).sample(wanted, len(wanted))) + "\n"
got = subprocess.check_output(["python3", "/app/versions.py"], input=text, text=True)
assert got.splitlines() == wanted, got
print("all checks passed")
