"""Times a trial under this runner and under Harbor, and has Harbor check our trajectories.

    python evals/terminal_overhead.py --harbor VENV/bin/harbor --image LOCAL_IMAGE

The task is one line of shell on a prebuilt image with bash and no network, solved by each harness's
oracle. Nearly all of its time is therefore overhead. Harbor needs `docker compose`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path
from statistics import median

TASK = {
    "instruction.md": "Write hello to /tmp/out.\n",
    # Without an init process, Harbor would also wait 10 s for the container to stop.
    "environment/docker-compose.yaml": "services: {main: {network_mode: none, init: true}}\n",
    "solution/solve.sh": "#!/bin/bash\necho hello >/tmp/out\n",
    "tests/test.sh": "#!/bin/bash\ngrep -c hello /tmp/out >/logs/verifier/reward.txt\n",
}


def timed(*argv: object) -> float:
    start = time.monotonic()
    environment = os.environ | {"HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    done = subprocess.run([*map(str, argv)], env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return time.monotonic() - start


def ours(task: Path, output: Path, trials: int) -> tuple[list[float], float]:
    command = (sys.executable, "-m", "agent_runtime", "eval", "terminal", task, "--agent=oracle")
    wall = timed(*command, f"--attempts={trials}", f"--output={output}")
    results = json.loads((output / "results.json").read_text())["trials"]
    assert [trial["reward"] for trial in results] == [1] * trials, results
    return [trial["seconds"]["total"] for trial in results], wall


def harbors(harbor: Path, task: Path, output: Path, trials: int) -> tuple[list[float], float]:
    wall = timed(harbor, "run", "-p", task, "-a", "oracle", "-k", trials, "-n", 1, "-o", output)
    results = [json.loads(file.read_text()) for file in output.glob("*/*/result.json")]
    rewards = [(trial["verifier_result"] or {}).get("rewards") for trial in results]
    assert rewards == [{"reward": 1}] * trials, [trial["exception_info"] for trial in results]
    spans = [
        [datetime.fromisoformat(t[key]) for key in ("started_at", "finished_at")] for t in results
    ]
    return [(end - start).total_seconds() for start, end in spans], wall


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--harbor", type=Path, required=True)
    parser.add_argument("--image", required=True)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--trials", type=int, default=3, help="in each round")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        root, task = Path(folder), Path(folder, "hello")
        settings = f"[environment]\ndocker_image = {json.dumps(args.image)}\n"
        for name, text in (TASK | {"task.toml": settings}).items():
            (task / name).parent.mkdir(parents=True, exist_ok=True)
            (task / name).write_text(text)
        rounds = [
            (
                ours(task, root / f"ours-{n}", args.trials),
                harbors(args.harbor, task, root / f"harbor-{n}", args.trials),
            )
            for n in range(args.rounds)
        ]
        trajectory = next(root.glob("ours-0/trials/*/*/trajectory.json"))
        timed(
            args.harbor.with_name("python"), "-m", "harbor.utils.trajectory_validator", trajectory
        )
    medians = []
    for name, side in zip(("agent-runtime", "Harbor"), zip(*rounds, strict=True), strict=True):
        medians.append(median(seconds for trials, _ in side for seconds in trials))
        whole = median(wall for _, wall in side)
        print(f"{name}: {medians[-1]:.2f} s a trial, {whole:.1f} s a command of {args.trials}")
    print(f"Ratio for a trial: {medians[0] / medians[1]:.2f}. Harbor accepts our trajectory.")


if __name__ == "__main__":
    main()
