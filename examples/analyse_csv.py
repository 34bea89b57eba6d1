"""The model analyses a CSV in the sandbox, and its plot is saved: analyse_csv.py [FOLDER]"""

import sys
from pathlib import Path

from agent_runtime import Agent, Sandbox

INSTRUCTIONS = "sales.csv has the columns month and revenue."
TASK = (
    "Use Python with pandas to read sales.csv, plot revenue by month with df.plot, "
    "and print the total revenue."
)

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
with (
    Sandbox(tools=["python"]) as box,
    Agent("HuggingFaceTB/SmolLM2-1.7B-Instruct", [box], instructions=INSTRUCTIONS) as agent,
):
    box.copy_in(Path(__file__).with_name("sales.csv"))
    result = agent.run(TASK)

print(result.output)
for number, image in enumerate((image for call in result.calls for image in call.images), 1):
    plot = folder / f"plot-{number}.png"
    plot.write_bytes(image.data)
    print(f"Saved {plot}")
