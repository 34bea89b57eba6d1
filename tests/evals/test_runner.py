import pytest

from agent_runtime import ConfigError
from agent_runtime.evals.needle import _states
from agent_runtime.evals.runner import ResultsFolder


@pytest.mark.parametrize("resumable", [False, True])
@pytest.mark.parametrize("name", ["configuration.json", "results.json", "trials/a/1/notes.txt"])
def test_a_folder_with_someone_elses_file_is_left_alone(tmp_path, name, resumable):
    (file := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    file.write_text('{"version": 2}')
    with (
        pytest.raises(ConfigError, match="holds other files"),
        ResultsFolder(tmp_path).locked(resumable=resumable),
    ):
        pass
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [file]


def test_a_folder_takes_one_run_at_a_time(tmp_path):
    folder = ResultsFolder(tmp_path)
    with folder.locked(), pytest.raises(ConfigError, match="Another run"), folder.locked():
        pass


def test_a_needle_is_not_found_in_a_longer_number_or_a_list_of_guesses():
    outputs = ["It is 12,345.", "123456", "12345 or 54321", "None"]
    assert [_states(output, "12345") for output in outputs] == [True, False, False, False]
