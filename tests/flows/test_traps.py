"""Whole jobs on the programs of `zoo/traps.py`, on which a checker easily gives the wrong verdict."""

import json

import pytest
from warm import TESTS
from zoo.traps import TRAPS


def build_command(flags):
    return ["python", str(TESTS / "zoo/traps.py"), *flags.split()]


@pytest.mark.slow
@pytest.mark.parametrize("name", TRAPS)
def test_a_job_gives_the_expected_answer(probe, job_file, tmp_path, name):
    trap = TRAPS[name]
    bench = {} if trap.bench is None else {"bench": {"command": build_command(trap.bench)}}
    completed = probe("run", job_file(target={"command": build_command(trap.target)}, **bench, **trap.job), "-o", "out")
    result = json.loads((tmp_path / "out/result.json").read_text())
    if trap.answer in ("pass", "incomplete", "fail"):
        assert result["verdict"] == trap.answer, completed.stdout
    else:
        assert trap.answer in "{op} {module}".format(**result["culprits"][0]), completed.stdout


@pytest.mark.slow
def test_a_stored_dump_of_step_zero_is_compared_and_the_first_update_is_replayed(probe, job_file, tmp_path):
    assert probe("dump", "--out", "stored", "--", *build_command("warm-up")).returncode == 0
    job = job_file(target={"command": build_command("warm-up")}, bench={"dump": "stored"}, checks=["compare", "replay"])
    completed = probe("run", job, "--out", "out")
    assert completed.returncode == 0, completed.stdout
    steps = json.loads((tmp_path / "out/result.json").read_text())["steps"]
    assert [(step["side"], step["step"], step["checks"]) for step in steps] == [
        ("target", 0, ["compare"]),
        ("target", 1, ["replay"]),
        ("bench", 0, ["compare"]),
    ]
