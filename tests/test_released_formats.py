"""The files in fixtures/format1 were written by the first release, in /tmp/project. Never regenerate them."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import warm

import probe_core
from probe_core.cases import shelf
from probe_core.fix.file import read_fix
from probe_core.history.baselines import has_dump
from probe_core.job import load_job
from probe_core.pipeline import stages, verdict
from probe_core.pipeline.run import open_run
from probe_core.report.html import render
from probe_core.report.result import Result
from probe_core.store.reader import open_dump

FIXTURES = Path(__file__).parent / "fixtures/format1"
DUMP = FIXTURES / "runs/first/target"
TANH = "aten.tanh.default"


def test_the_dump_opens_complete_and_replays(tmp_path):
    problems = []
    (step,) = open_dump(DUMP).steps(problems)
    assert (problems, step.damage(), len(step.calls)) == ([], [], 33)
    batch = step.load(step.calls[1].tensors[0])
    assert (batch.shape, batch.min(), batch.max()) == ((130, 8), -1, 2)
    summary = warm.replay(DUMP, tmp_path).checks["replay"]
    assert (summary.verdict, summary.checked, summary.unchecked) == ("pass", 12, 0)


def test_the_cases_open():
    cases = [shelf.read(path) for path in shelf.find(FIXTURES / "cases")]
    assert [(case.op, case.inputs["self"].values().shape) for case in cases] == [
        ("aten.mm.default", (130, 8)),
        ("aten.mm.default", (4, 130)),
        (TANH, (130, 4)),
    ]


@pytest.mark.slow
def test_the_cases_run(tmp_path):
    result = probe_core.run_cases(FIXTURES / "cases", tmp_path)
    assert (result.verdict, result.checks["cases"].checked) == ("pass", 3)


def test_the_result_opens_and_loses_no_field(tmp_path):
    stored = json.loads((FIXTURES / "runs/second/result.json").read_text())
    result = Result.model_validate(stored)
    assert (result.verdict, [culprit.title for culprit in result.culprits]) == ("fail", [f"{TANH} in 1"])
    assert result.model_dump(mode="json", exclude_unset=True) == stored
    assert TANH in render(result, tmp_path)


def test_the_fix_file_opens():
    fix = read_fix(FIXTURES / "fix.json")
    assert (fix.status, fix.ops, fix.remedy, len(fix.rewriters())) == ("found", [TANH], "float64", 1)


@pytest.mark.parametrize(("arguments", "expected"), [([], ("pass", [], [TANH])), (["faulty"], ("fail", ["known"], []))])
def test_the_history_gives_a_moved_project_its_baseline(tmp_path, arguments, expected):
    project = shutil.copytree(FIXTURES, tmp_path / "moved")
    runs = (project / "runs").rename(project / "probe-runs")
    assert [record.verdict for record in probe_core.history(project)] == ["pass", "fail"]
    with open_run(load_job(project / "job.yaml"), runs / "third") as run:
        assert run.dump("bench") == runs / "first/target"
        assert has_dump(run.baseline)
        warm.dump(run.dump("target"), project / "train.py", *arguments)
        outcome = stages.compare(run, run.dump("target"), run.dump("bench"))
        result = verdict.file_result(run, verdict.conclude(run, {"compare": outcome}))
    assert (result.verdict, [c.status for c in result.culprits], [c.op for c in result.fixed]) == expected

    (new_file,) = (runs / "history").glob(f"*{run.id}*")
    for prefix in ("0", "9"):  # pandas takes the schema from the first file
        new_file = new_file.rename(new_file.with_name(f"{prefix}.run.parquet"))
        table = pd.read_parquet(runs / "history").set_index("id")
        assert sorted(table.verdict) == sorted(["pass", "fail", result.verdict])
        assert table.out[run.id] == str(run.out)
