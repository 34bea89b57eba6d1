from pathlib import Path

assert Path("/app/channel.txt").read_text().strip() == "amber-4172"
print("all checks passed")
