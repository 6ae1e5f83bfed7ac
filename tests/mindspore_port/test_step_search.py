"""The step search and the step summary in MindSpore."""

import pytest

from probe_core.capture.dumping import DumpOptions
from probe_core.capture.plan import Plan
from probe_core.store.reader import open_dump

pytestmark = pytest.mark.mindspore


@pytest.mark.parametrize(("style", "step", "trainer_step"), [("functional", 2, None), ("model", 1, 2), ("graph", 1, 2)])
def test_the_first_update_is_found_and_described(run, tmp_path, style, step, trainer_step):
    plan = Plan(watchers=[DumpOptions().build_recorder(tmp_path, None)], steps=None)
    outputs = run(f"warm_up.py {style}", plan), run(f"warm_up.py {style}")
    watched, unwatched = ([float(line[5:]) for line in text.splitlines() if line[:5] == "loss "] for text in outputs)
    assert watched == unwatched
    (summary,) = [dumped.manifest.summary for dumped in open_dump(tmp_path).steps([])]
    assert (summary.step, summary.trainer_step, summary.learning_rates) == (step, trainer_step, (0.25,))
    assert summary.is_complete_training and summary.loss == pytest.approx(watched[1], rel=1e-5)
