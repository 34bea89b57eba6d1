"""Tasks with a `task.yaml`: Terminal-Bench 1."""

# pydantic copies a default for each instance.
# ruff: noqa: RUF012

from pathlib import Path

from agent_runtime.evals.reading import Positive, Table, read_data
from agent_runtime.evals.terminal.compose import read_compose
from agent_runtime.evals.terminal.task import (
    Build,
    Phase,
    Service,
    Step,
    Task,
    TaskOptions,
    find,
    refuse,
    require,
)

# What the official harness gives a compose file, where the value matters here.
_PROVIDED = {
    "T_BENCH_TEST_DIR": "/tests",
    "T_BENCH_CONTAINER_LOGS_PATH": "/logs",
    "T_BENCH_CONTAINER_AGENT_LOGS_PATH": "/agent-logs",
    "T_BENCH_TASK_DOCKER_NAME_PREFIX": "tb",
}


class _File(Table):
    instruction: str
    difficulty: str = ""
    category: str = ""
    tags: list[str] = []
    parser_name: str = "pytest"
    max_agent_timeout_sec: Positive = 360
    max_test_timeout_sec: Positive = 60
    run_tests_in_same_shell: bool = False


def read_task(file: Path, options: TaskOptions) -> Task:
    folder, spec = file.parent, read_data(file, _File)
    refuse({f"parser_name: {spec.parser_name}": spec.parser_name != "pytest"})
    main = Service(
        "client", Build(folder, folder / "Dockerfile"), {"environment": {"TEST_DIR": "/tests"}}
    )
    sidecars: tuple[Service, ...] = ()
    network = True
    if compose := find(folder, "docker-compose.yaml"):
        main, sidecars, network = read_compose(compose, main, {**options.variables, **_PROVIDED})
    script, keys = folder / "solution.sh", folder / "solution.yaml"
    step = Step(
        spec.instruction.strip(),
        Phase(spec.max_agent_timeout_sec),
        Phase(spec.max_test_timeout_sec),
        (require(folder / "run-tests.sh"), *filter(Path.is_dir, [folder / "tests"])),
        keys if keys.exists() and not script.exists() else script,
    )
    return Task(
        folder,
        "v1",
        main,
        (step,),
        sidecars,
        network=network,
        same_shell=spec.run_tests_in_same_shell,
        tags=frozenset([spec.difficulty, spec.category, *spec.tags]),
    )
