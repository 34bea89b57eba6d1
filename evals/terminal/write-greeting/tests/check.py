from pathlib import Path

assert Path("/app/greeting.txt").read_text() in ("Good morning", "Good morning\n")
print("all checks passed")
