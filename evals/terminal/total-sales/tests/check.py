import json
import subprocess
import tempfile
from pathlib import Path

CASES = [
    ('region,item,quantity,price\nwest,"pins, tin",3,0.29\nwest,saw,1,19.99\n', {"west": 2086}),
    ('price,quantity,item,region\n7,2,a,"x, y"\n1.1,1,b,z\n1.10,-1,b,z\n', {"x, y": 1400, "z": 0}),
    ("item,region,price,quantity\nglue,east,1.15,-3\n", {"east": -345}),
    ("region,item,quantity,price\n", {}),
]
for text, wanted in CASES:
    path = Path(tempfile.mkdtemp(), "input.csv")
    path.write_text(text)
    got = json.loads(subprocess.check_output(["python3", "/app/totals.py", path]))
    assert got == wanted, (text, got)
print("all checks passed")
