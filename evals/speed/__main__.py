"""python -m evals.speed JOB... --server llama-server --peer "Q4_0.gguf -fa off" --data BFCL"""

import argparse

from evals.speed import alone, versus

JOBS = {
    "bfcl": versus.bfcl,
    "fan-out": versus.fan_out,
    "concurrent": versus.concurrent,
    "prose": versus.prose,
    "long": versus.long_prompts,
    "outlines": versus.with_outlines,
    "prefix": alone.prefix,
    "start": alone.start,
    "draft-model": alone.draft_model,
    "latency": alone.latency,
    "long-context": alone.long_context,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("jobs", nargs="+", choices=JOBS)
parser.add_argument("--server", help="a native build of llama-server")
parser.add_argument("--peer", action="append", default=[], help="a GGUF file, then options")
parser.add_argument("--data", help="a folder of BFCL files")
parser.add_argument("--each", type=int, default=8, help="cases of each BFCL category")
parser.add_argument("--repeats", type=int, default=1)
parser.add_argument("--quantize", default="auto")
args = parser.parse_args()
for job in args.jobs:
    print(f"\n## {job}", flush=True)
    JOBS[job](args)
