"""A rerun into the same output directory replaces the probe's own files and no others."""

import signal
import subprocess
import sys

import pytest
import warm
from programs import program

import probe_core
from probe_core import UsageError, folders


def read_files(directory):
    return {name: (directory / name).read_bytes() for name in folders.contents(directory)}


def write_result(directory, content, command="replay"):
    with folders.claim(directory, command):
        assert not folders.contents(directory)
        (directory / "result.json").write_text(content)


def test_a_file_that_appears_during_a_run_is_never_deleted(tmp_path):
    with folders.claim(tmp_path, "free_benchmark"):
        (tmp_path / "result.json").write_text("first")
        (tmp_path / "checkpoint.pt").write_text("weights")
    with pytest.raises(UsageError, match=r"already holds checkpoint\.pt"):
        write_result(tmp_path, "second", "free_benchmark")
    assert read_files(tmp_path) == {"result.json": b"first", "checkpoint.pt": b"weights"}


def test_a_foreign_file_in_the_inventory_is_not_deleted(tmp_path):
    (checkpoint := tmp_path / "checkpoint.pt").write_text("weights")
    (tmp_path / ".probe-files").write_text(f"replay {checkpoint.stat().st_mtime_ns} checkpoint.pt")
    with pytest.raises(UsageError, match=r"already holds checkpoint\.pt"):
        write_result(tmp_path, "second")


def test_redirected_writes_and_empty_directories_survive_a_rerun(tmp_path):
    with folders.claim(tmp_path, "replay"):
        (tmp_path / "writes/target").mkdir(parents=True)
        (tmp_path / "writes/target/result.json").write_text("the script's")
        (tmp_path / "empty").mkdir()
    write_result(tmp_path, "second"), write_result(tmp_path, "third")
    assert (tmp_path / "writes/target/result.json").read_text() == "the script's"
    assert (tmp_path / "empty").is_dir()


def test_a_usage_error_restores_the_previous_results(tmp_path):
    write_result(tmp_path, "first")
    with pytest.raises(UsageError, match="misspelt"), folders.claim(tmp_path, "replay"):
        (tmp_path / "replay.parquet").write_text("partial")
        raise UsageError("misspelt")
    assert read_files(tmp_path) == {"result.json": b"first"}
    write_result(tmp_path, "second")
    assert sorted(path.name for path in tmp_path.iterdir() if path.is_dir()) == []


def test_a_misspelt_program_leaves_the_previous_results(probe, tmp_path):
    write_result(tmp_path / "out", "first", "free_benchmark")
    completed = probe("free-benchmark", "--out", "out", "--", "pyhton", "train.py")
    assert (completed.returncode, read_files(tmp_path / "out")) == (2, {"result.json": b"first"})


KILLED_RUN = """
import os, signal, sys
from probe_core import folders

with folders.claim(sys.argv[1], "replay") as directory:
    (directory / "replay.parquet").write_text("partial")
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_the_same_command_runs_again_after_sigkill(tmp_path):
    write_result(tmp_path, "first")
    assert subprocess.run([sys.executable, "-c", KILLED_RUN, tmp_path]).returncode == -signal.SIGKILL
    assert not (tmp_path / "result.json").exists()
    with pytest.raises(UsageError, match=r"already holds replay\.parquet"):
        write_result(tmp_path, "second", "compare")
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UsageError, match=r"already holds notes\.txt"):
        write_result(tmp_path, "second")
    (tmp_path / "notes.txt").unlink()
    write_result(tmp_path, "second")
    assert read_files(tmp_path) == {"result.json": b"second"}


@pytest.mark.slow
def test_each_command_replaces_all_of_its_own_files(tmp_path, script):
    dump, training = tmp_path / "dump", program(tmp_path, "train(Net())")
    warm.dump(dump, training)
    subject = script("import torch\ndef create(): return torch.nn.ReLU(), (torch.ones(3),)")
    job = {"folder": tmp_path, "target": {"command": ["python", training]}, "bench": {"dump": dump}}
    probe_core.make_cases(dump, tmp_path / "suite", ops="gelu")
    commands = [
        ("compare", lambda out: probe_core.compare(dump, dump, out, formats=["csv", "xlsx", "mapping"])),
        ("cases-make", lambda out: probe_core.make_cases(dump, out, outputs=True)),
        ("cases-make", lambda out: probe_core.make_cases(dump, out, format="prototxt")),
        ("cases", lambda out: probe_core.run_cases(tmp_path / "suite", out, junit=True)),
        ("shapes", lambda out: probe_core.shapes(f"{subject}:create", out, compiler="eager")),
        ("fix", lambda out: probe_core.fix(job, out)),
    ]
    for command, run_command in commands:
        run_command(output_directory := tmp_path / command)
        assert folders.contents(output_directory)
        with folders.claim(output_directory, command):
            assert not folders.contents(output_directory)
