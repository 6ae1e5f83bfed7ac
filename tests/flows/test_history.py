"""Night after night, with the checks' outcomes given."""

import shutil
import subprocess
import sys
from datetime import date, datetime, timedelta

import pandas as pd
import pytest

from probe_core.findings import Finding, Outcome
from probe_core.free_benchmark.check import COLUMNS as FREE_BENCHMARK_COLUMNS
from probe_core.history import history
from probe_core.history.evidence import is_verified
from probe_core.history.nights import verdict_changed
from probe_core.history.pruning import prune
from probe_core.history.records import records
from probe_core.job import as_job
from probe_core.pipeline import verdict
from probe_core.pipeline.run import open_run
from probe_core.replay.check import COLUMNS
from probe_core.report.aggregate import aggregate
from probe_core.rows import row_writer
from probe_core.shapes.outputs import COLUMNS as SHAPES_COLUMNS

MM = Finding(cause="kernel", op="aten.mm.default", module="blocks.0.mlp", why="wrong", position=5)
LAST_PASS = {"baseline": "last-pass"}


@pytest.fixture
def night(tmp_path):
    """Files one run with these findings, and a dump of 100 bytes."""

    def file(out, *findings, problems=(), torch="2.13", **keys):
        job = as_job({"folder": tmp_path, "target": {"command": "python"}, **keys})
        with open_run(job, tmp_path / out) as run:
            (run.out / "target/step0/rank0/tensors").mkdir(parents=True)
            (run.out / "target/step0/rank0/calls.parquet").write_bytes(bytes(100))
            with row_writer(run.out, "replay", COLUMNS) as add_row:
                for module in ("blocks.0.mlp", "head"):
                    add_row((0, 0, 5, "forward", module, MM.op, None, "fail" if findings else "pass", None, None))
            seen = {"target": {"torch": torch, "deterministic": True}}
            outcome = Outcome(check="replay", checked=9, findings=findings, problems=problems, environments=seen)
            return run, verdict.file_result(run, verdict.conclude(run, {"replay": outcome}))

    return file


def test_a_culprit_is_new_then_known_then_fixed_but_not_while_unchecked(night, tmp_path, probe):
    results = [
        night("1")[1],
        night("2", MM, torch="2.14")[1],
        night("3", MM.model_copy(update={"module": "head"}))[1],
        night("4", problems=["crashed"])[1],
        night("5")[1],
        night("6", MM)[1],
    ]
    assert [[c.status for c in r.culprits] for r in results] == [[], ["new"], ["known"], [], [], ["new"]]
    assert [len(r.fixed) for r in results] == [0, 0, 0, 0, 1, 0]
    assert [verdict_changed(r) for r in results] == [False, True, False, True, True, True]
    assert [str(change) for change in results[1].changes] == ["torch: 2.13 -> 2.14"]
    assert results[2].culprits[0].since == results[1].trend[-1].time

    table = pd.read_parquet(tmp_path / "probe-runs/history").sort_values("time")
    assert list(table.verdict) == [point.verdict for point in results[-1].trend]
    assert list(table.verdict) == ["pass", "fail", "fail", "incomplete", "pass", "fail"]
    shown = probe("history").stdout
    assert "new: aten.mm.default in blocks.0.mlp" in shown
    assert "fixed: aten.mm.default in head" in shown


@pytest.mark.parametrize(
    ("check", "changes", "expected"),
    [
        *((check, [{}], True) for check in ("replay", "free_benchmark", "shapes")),
        *((check, [{"verdict": "unchecked"}], False) for check in ("replay", "free_benchmark", "shapes")),
        *((check, [{"module": "head"}], False) for check in ("replay", "free_benchmark", "shapes")),
        *((check, [{"rank": 1}], False) for check in ("replay", "free_benchmark")),
        ("replay", [{}, {"verdict": "unchecked"}], False),
    ],
)
def test_only_a_passing_row_at_the_culprit_verifies_it(tmp_path, check, changes, expected):
    columns = {"replay": COLUMNS, "free_benchmark": FREE_BENCHMARK_COLUMNS, "shapes": SHAPES_COLUMNS}[check]
    finding = MM.model_copy(update={"cause": "shape", "op": None}) if check == "shapes" else MM
    with row_writer(tmp_path, check, columns) as add_row:
        for change in changes:
            row = finding.model_dump() | {"verdict": "pass"} | change
            add_row([row.get(name) for name in columns])
    (culprit,) = aggregate([Outcome(check=check, findings=[finding])]).culprits
    assert is_verified(culprit, aggregate([Outcome(check=check, checked=1)]), tmp_path, None) == expected


def test_only_a_passing_night_becomes_the_baseline(night, tmp_path):
    first, result = night("1", bench=LAST_PASS)
    assert "compare" not in first.checks
    assert "no baseline yet" in result.not_run["compare"]
    night("2", MM, bench=LAST_PASS)
    night("3", problems=["crashed"], bench=LAST_PASS)
    night("4", bench=LAST_PASS, record=False)
    night("5", bench=LAST_PASS, name="another job")
    assert night("6", bench=LAST_PASS)[0].dump("bench") == tmp_path / "1/target"
    assert night("7", bench=LAST_PASS)[0].dump("bench") == tmp_path / "6/target"
    assert night("8", bench=LAST_PASS | {"since": datetime.now()})[0].dump("bench") is None


def test_a_baseline_whose_folder_was_used_again_is_not_compared_with_itself(night, tmp_path):
    night("out", bench=LAST_PASS)
    shutil.rmtree(tmp_path / "out")
    outcome = verdict.judge(night("out", bench=LAST_PASS)[0], "compare", {})
    assert outcome.verdict == "incomplete"
    assert "is gone" in outcome.problems[0]


def test_a_damaged_record_or_a_killed_write_costs_no_other(night, tmp_path):
    night("1"), night("2")
    first = min((tmp_path / "probe-runs/history").iterdir(), key=lambda file: file.stat().st_mtime_ns)
    first.with_name(f".probe-1-{first.name}").write_bytes(b"half")
    first.write_bytes(first.read_bytes()[:100])
    assert [record.out.name for record in history(tmp_path)] == ["2"]


WRITER = """
import itertools, pathlib, sys
from probe_core.history.records import append, read_folder

folder = pathlib.Path(sys.argv[1])
(record,) = read_folder(folder)
for number in itertools.count():
    append(folder, record.model_copy(update={"id": str(number)}))
    print(flush=True)
"""


def test_the_history_survives_a_kill(night, tmp_path, capsys):
    night("1", MM)
    folder = tmp_path / "probe-runs/history"
    with subprocess.Popen([sys.executable, "-c", WRITER, folder], stdout=subprocess.PIPE) as writer:
        assert writer.stdout.read(30) == b"\n" * 30
        writer.kill()
    assert len(history(tmp_path)) == len(pd.read_parquet(folder)) > 30
    assert "damaged" not in capsys.readouterr().err
    assert night("2", MM)[1].culprits[0].status == "known"


def waiver(days=0, **keys):
    return {"waivers": [{"reason": "known", "until": date.today() + timedelta(days), **keys}]}


def test_a_waiver_holds_until_its_day(night):
    _, result = night("1", MM, **waiver(op="mm"))
    assert (result.verdict, result.culprits, result.checks["replay"].verdict) == ("pass", [], "pass")
    assert [(waived.op, waived.reason) for waived in result.waived] == [(MM.op, "known")]
    _, result = night("2", MM, **waiver(-1, op="mm"))
    assert (result.verdict, result.culprits[0].status, result.waived) == ("fail", "known", [])
    assert "ran out" in result.notes[0]


def test_a_waiver_hides_its_own_effects_and_nothing_else(night):
    effect = Finding(cause="program", op=None, module="blocks.0", why="differs", position=9)
    elsewhere = MM.model_copy(update={"module": "head", "position": 20})
    nan = Finding(cause="nonfinite", op="aten.exp.default", module="loss", why="NaN", position=30)
    keys = waiver(op="mm", module="blocks.*")
    assert night("1", MM, effect, **keys)[1].verdict == "pass"
    assert [culprit.module for culprit in night("2", MM, elsewhere, **keys)[1].culprits] == ["head"]
    assert [culprit.cause for culprit in night("3", MM, nan, **keys)[1].culprits] == ["nonfinite"]
    for name, update in {"other-calls": {"upstream_positions": (7, 8)}, "other-step": {"step": 1}}.items():
        unrelated = effect.model_copy(update=update)
        assert [culprit.cause for culprit in night(name, MM, unrelated, **keys)[1].culprits] == ["program"]


@pytest.mark.parametrize("keep", [{"runs": 1}, {"size": 150}])
def test_pruning_spares_the_baseline_and_what_is_not_ours(night, tmp_path, keep):
    night("old"), night("touched"), night("baseline"), night("red", MM)
    job = night("latest", MM, keep=keep)[0].job
    (tmp_path / "touched/target/notes.txt").write_text("mine")
    (tmp_path / "touched/target/step0/rank0/calls.parquet").write_text("edited")

    assert {folder.name for folder in prune(job, records(job))} == {"old", "red"}
    assert {dump.parent.name for dump in tmp_path.glob("*/target")} == {"touched", "baseline", "latest"}
    assert (tmp_path / "touched/target/notes.txt").read_text() == "mine"
    assert (tmp_path / "touched/target/step0/rank0/calls.parquet").read_text() == "edited"
    assert len(list(tmp_path.glob("*/result.json"))) == 5
    assert prune(job, records(job)) == []
