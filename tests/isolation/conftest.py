import os
import subprocess
import sys
import textwrap

import pytest

from probe_core.isolation.launcher import Protection, protect_command


@pytest.fixture
def project(tmp_path):
    """A directory with the files of an earlier training."""
    directory = tmp_path / "project"
    (directory / "output/checkpoint-8/shards").mkdir(parents=True)
    (directory / "output/checkpoint-8/shards/0.bin").write_text("shard")
    (directory / "output/checkpoint-8/state.json").write_text("state")
    (directory / "train.log").write_text("old log\n")
    (directory / "latest").symlink_to("output/checkpoint-8")
    (directory / "absolute.log").symlink_to(directory / "train.log")
    return directory


@pytest.fixture
def run_protected(tmp_path, project):
    """Run Python source, or a list of arguments, in `project` with file protection."""

    def run_command(command, env=None, check=True, **settings):
        argv = [sys.executable, "-c", textwrap.dedent(command)] if isinstance(command, str) else command
        env = os.environ | (env or {})
        with protect_command(argv, env, project, Protection(tmp_path / "run", "target", **settings), []) as wrapped:
            completed = subprocess.run(wrapped, env=env, cwd=project, capture_output=True, text=True, timeout=240)
        assert not check or completed.returncode == 0, completed.stderr
        return completed

    return run_command
