import re

import pytest

from evals.scale import __main__ as scale
from evals.scale.features import USUAL, Job, start


def test_it_times_every_interface(capsys):
    scale.main(["start"])
    row = capsys.readouterr().out.splitlines()[2]
    assert re.fullmatch(r"\| Start to first answer \|  \|( [\d.]+ s, \d+ MB \|){3}", row)


@pytest.mark.parametrize("job", [Job(shown="unseen"), Job(times=2), Job(turns=["It is done."] * 2)])
def test_work_that_was_not_done_stops_it(job, monkeypatch):
    def answer(job, url):
        model.turns.popleft()
        return "It is done."

    monkeypatch.setitem(scale.INTERFACES, "SDK", answer)
    with scale.StandIn() as model, pytest.raises(SystemExit, match="did not do its work"):
        scale.measure(job, "SDK", model)


@pytest.mark.parametrize("feature", [feature for feature in USUAL if feature is not start])
def test_a_feature_makes_its_files(feature, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for job in feature(3).values():
        for flag in job.options.keys() & {"tools", "mcp", "attach"}:
            assert (tmp_path / job.options[flag]).exists()
