"""`keep` and the baseline, in projects that are copied or moved and in runs that overlap."""

import contextlib
import shutil
import subprocess
import sys

import pytest

from probe_core.errors import UsageError
from probe_core.findings import Finding, Outcome
from probe_core.history import history
from probe_core.history.pruning import prune
from probe_core.history.records import records
from probe_core.job import as_job
from probe_core.pipeline import verdict
from probe_core.pipeline.run import open_run

FAULT = Finding(cause="kernel", op="aten.mm.default", module="head", why="wrong")
DUMP_FILES = ["target/step0/rank0/calls.parquet", "target/aligned/step1/rank0/tensors/0f.npy"]


def create_job(project, **keys):
    project.mkdir(exist_ok=True)
    defaults = {"target": {"command": "python"}, "bench": {"baseline": "last-pass"}, "keep": {"runs": 1}}
    return as_job({"folder": project, **defaults, **keys})


def write_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(bytes(1000))


def finish_run(run, findings=()):
    write_files(run.out, DUMP_FILES)
    verdict.file_result(run, verdict.conclude(run, {"replay": Outcome(check="replay", checked=1, findings=findings)}))
    prune(run.job, records(run.job), run.id)


def run_job(project, output_directory, findings=(), **keys):
    with open_run(create_job(project, **keys), project / output_directory) as run:
        finish_run(run, findings)
    return run


def list_dumps(directory):
    return sorted(path.parent.name for path in directory.glob("*/target"))


def snapshot_files(directory):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in directory.rglob("*")}


@pytest.mark.parametrize("job_directory", ["", "jobs"])
def test_a_copy_uses_and_prunes_only_its_own_dumps(tmp_path, job_directory):
    original, copy = tmp_path / "original", tmp_path / "copy"
    original.mkdir()
    run_job(original / job_directory, original / "probe-runs/1")
    shutil.copytree(original, copy)
    before = snapshot_files(original)
    assert run_job(copy / job_directory, copy / "probe-runs/2").dump("bench") == copy / "probe-runs/1/target"
    assert list_dumps(copy / "probe-runs") == ["2"]
    assert snapshot_files(original) == before
    assert [record.out for record in history(copy)] == [copy / "probe-runs/1", copy / "probe-runs/2"]


def test_a_copy_of_the_history_alone_does_not_use_the_original_dump(tmp_path):
    run_job(tmp_path / "original", "probe-runs/1")
    shutil.copytree(tmp_path / "original/probe-runs/history", tmp_path / "copy/probe-runs/history")
    assert "is gone" in verdict.judge(run_job(tmp_path / "copy", "probe-runs/2"), "compare", {}).problems[0]
    assert list_dumps(tmp_path / "original/probe-runs") == ["1"]


@pytest.mark.parametrize("history_directory", ["probe-runs/history", "../history"])
@pytest.mark.parametrize("runs_directory", ["probe-runs", "../scratch"])
def test_a_copy_never_prunes_a_dump_of_the_original(tmp_path, history_directory, runs_directory):
    first = run_job(tmp_path / "original", f"{runs_directory}/1", history=history_directory)
    shutil.copytree(tmp_path / "original", tmp_path / "copy")
    for name in "23":
        run_job(tmp_path / "copy", f"{runs_directory}/{name}", history=history_directory)
    assert all((first.out / name).is_file() for name in DUMP_FILES)
    assert "2" not in list_dumps(tmp_path / "copy" / runs_directory)


@pytest.mark.parametrize("is_external", [False, True])
def test_a_moved_project_keeps_its_baseline(tmp_path, is_external):
    output_directory = tmp_path / "scratch/1" if is_external else "probe-runs/1"
    run_job(tmp_path / "project", output_directory)
    (tmp_path / "elsewhere").mkdir()
    moved = (tmp_path / "project").rename(tmp_path / "elsewhere/renamed")
    with open_run(create_job(moved), moved / "probe-runs/2") as run:
        assert run.dump("bench") == moved / output_directory / "target"
        assert run.dump("bench").is_dir()


@pytest.mark.parametrize("keep", [{"size": "1kB"}, {"runs": 0}])
def test_the_current_run_keeps_its_dump(tmp_path, keep):
    for name in "12":
        run_job(tmp_path, name, [FAULT], keep=keep)
        assert list_dumps(tmp_path) == [name]


def test_pruning_leaves_the_redirected_writes(tmp_path):
    names = ["writes/target/checkpoint.pt", "writes/target/step0/rank0/calls.parquet"]
    write_files(tmp_path / "1", names)
    run_job(tmp_path, "1"), run_job(tmp_path, "2")
    assert list_dumps(tmp_path / "1") == ["writes"]
    assert all((tmp_path / "1" / name).is_file() for name in names)
    assert not (tmp_path / "1/target").exists()


def test_an_overlapping_run_does_not_prune_a_baseline_in_use(tmp_path):
    run_job(tmp_path, "1")
    with open_run(create_job(tmp_path), tmp_path / "slow") as slow:
        run_job(tmp_path, "fast")
        assert list_dumps(tmp_path) == ["1", "fast"]
        finish_run(slow, [FAULT])
    assert list_dumps(tmp_path) == ["fast", "slow"]


READER = """
import sys
from probe_core.history.baselines import reserve_baseline
from probe_core.job import as_job

job = as_job({"folder": sys.argv[1], "target": {"command": "python"}, "bench": {"baseline": "last-pass"}})
with reserve_baseline(job, "reader"):
    print(flush=True)
    input()
"""


def test_a_killed_run_releases_its_baseline(tmp_path):
    run_job(tmp_path, "1")
    with subprocess.Popen(
        [sys.executable, "-c", READER, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as reader:
        assert reader.stdout.readline() == b"\n"
        run_job(tmp_path, "2")
        assert list_dumps(tmp_path) == ["1", "2"]
        reader.kill()
    run_job(tmp_path, "3")
    assert list_dumps(tmp_path) == ["3"]
    assert not list(tmp_path.glob("probe-runs/history/.probe-*"))


@pytest.mark.parametrize(
    ("name", "is_resumable"),
    [
        *((name, True) for name in [*DUMP_FILES, "writes/target/model.pt", "reproducers/1-aten.mm.default/data.npz"]),
        *((name, False) for name in ["cases/notes.txt", "target/step0/rank0/notes.txt", "reproducers/1-mm/mine.py"]),
    ],
)
def test_a_resume_is_refused_if_it_would_delete_a_file_of_the_user(tmp_path, name, is_resumable):
    with open_run(create_job(tmp_path), tmp_path / "out") as run:
        write_files(run.out, [name])
    expectation = contextlib.nullcontext() if is_resumable else pytest.raises(UsageError, match="already holds")
    with expectation, open_run(run.job, run.out):
        pass
    assert (run.out / name).is_file()
