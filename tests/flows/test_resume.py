"""A resumed job reuses a finished dump only if nothing that the command read has changed."""

import pytest

from probe_core.job import as_job
from probe_core.pipeline import resume
from probe_core.pipeline.run import open_run
from probe_core.process import run_in_foreground

# The file names reach the program in ways that the command line does not show.
SCRIPT = "cat $(cat list.txt) override.json data/* > /dev/null 2>&1; echo new > train.log"


@pytest.mark.parametrize(
    ("change", "is_current"),
    [
        (lambda directory, environment: None, True),
        (lambda directory, environment: (directory / "notes.txt").touch(), True),
        (lambda directory, environment: environment.setenv("SSH_TTY", "/dev/pts/9"), True),
        (lambda directory, environment: (directory / "config.json").write_text("true"), False),
        (lambda directory, environment: (directory / "override.json").touch(), False),
        (lambda directory, environment: (directory / "data/shard-1").touch(), False),
        (lambda directory, environment: environment.setenv("LEARNING_RATE", "0.1"), False),
        (lambda directory, environment: (directory / "out/target/step0/rank0/calls.parquet").unlink(), False),
    ],
    ids=["nothing", "unrelated", "new-shell", "content", "new-file", "new-data", "variable", "damaged-dump"],
)
def test_a_dump_is_current_until_an_input_changes(tmp_path, monkeypatch, change, is_current):
    for name, text in {"list.txt": "config.json", "config.json": "null", "data/shard-0": ""}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    job = as_job({"folder": tmp_path, "target": {"command": ["sh", "-c", SCRIPT]}})
    with open_run(job, tmp_path / "out") as run:
        command = job.build_protected_command("target", run.out, "target", resume.get_input_log(run, "target"))
        with command.prepare_start() as (argv, env):
            assert run_in_foreground(argv, env, tmp_path) == 0
        (run.out / "target/step0/rank0").mkdir(parents=True)
        (run.out / "target/step0/rank0/calls.parquet").touch()
        assert not resume.is_dump_current(run, "target")
        resume.write_receipt(run, "target")
    change(tmp_path, monkeypatch)
    with open_run(job, tmp_path / "out") as run:
        assert resume.is_dump_current(run, "target") == is_current
