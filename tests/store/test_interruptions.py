"""A dump that cannot be finished is readable and says so, and the training does not notice."""

import os
from concurrent.futures.process import BrokenProcessPool

import pandas as pd
import pytest
import warm
from programs import program

from probe_core.store.writer import seal_abandoned

LARGE = "batch = lambda: torch.randn(99, 16)\n"
KILL = "import os, signal\nkill = lambda *_: os.kill(os.getpid(), signal.SIGKILL)\n"
MOMENTS = {
    "forward": "model.head.register_forward_hook(kill)",
    "backward": "model.blocks[0].up.weight.register_hook(kill)",
    "writing a tensor": "import probe_core.store.writer as w\nmodel.head.register_forward_pre_hook("
    "lambda *_: setattr(w, 'npy_header', kill) or torch.randn(9999).size() and None)",
    "writing the tables": "import pyarrow.parquet as pq\npq.ParquetWriter.close = kill",
}


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_killed_dump_holds_the_calls_made_so_far(tmp_path, moment):
    script = program(tmp_path, f"{LARGE}{KILL}model = Net()\n{MOMENTS[moment]}\ntrain(model)")
    with pytest.raises(BrokenProcessPool):
        warm.dump(tmp_path / "dump", script)
    for _ in ("as the kill left it", "sealed"):
        replay = warm.replay(tmp_path / "dump", tmp_path).checks["replay"]
        assert replay.verdict == "incomplete" and replay.checked >= 10 and not replay.unchecked
        assert ["is unfinished" in problem for problem in replay.problems] == [True]
        seal_abandoned(tmp_path / "dump")


def test_a_journal_may_end_at_any_byte(tmp_path):
    with pytest.raises(BrokenProcessPool):
        warm.dump(tmp_path, program(tmp_path, f"{KILL}model = Net()\n{MOMENTS['backward']}\ntrain(model)"))
    (journal,) = tmp_path.rglob("journal*")
    (whole,) = warm.steps(tmp_path)
    for size in range(journal.stat().st_size, -1, -journal.stat().st_size // 60):
        os.truncate(journal, size)
        (step,) = warm.steps(tmp_path)
        assert step.calls == whole.calls[: len(step.calls)] and step.shortfalls


def test_the_command_passes_the_kill_on_and_leaves_tables(tmp_path, probe):
    script = program(tmp_path, f"{KILL}model = Net()\n{MOMENTS['forward']}\ntrain(model)")
    ran = probe("dump", "--out", "dump", "--", "python", script)
    assert ran.returncode == 137 and "is incomplete" in ran.stderr
    assert (pd.read_parquet(tmp_path / "dump/step0/rank0/calls.parquet").op == "aten.addmm.default").sum() == 5


TROUBLES = {
    "File too large": "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))",
    "nearly full": "import shutil\ndisk = shutil.disk_usage('.')\nshutil.disk_usage = lambda _: disk._replace(free=9)",
    "No space left": "import probe_core.store.writer as w\n"
    "w.open = lambda name, *how: open('/dev/full' if str(name).endswith('npy') else name, *how)",
}


@pytest.mark.parametrize("trouble", TROUBLES)
def test_a_failing_writer_leaves_the_training_as_it_is(tmp_path, trouble):
    script = program(tmp_path, f"{LARGE}{TROUBLES[trouble]}\nsys.stderr = sys.stdout\ntrain(Net())")
    message, weights = warm.dump(tmp_path / "dump", script).splitlines(keepends=True)
    assert weights == warm.run(script)
    assert trouble in message and "unfinished" in message and "the training goes on" in message
    replay = warm.replay(tmp_path / "dump", tmp_path).checks["replay"]
    assert replay.verdict == "incomplete" and trouble in replay.problems[0]
