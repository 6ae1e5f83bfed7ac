"""No output of a command holds a secret, except the raw logs, which only their owner can read."""

import pytest

pytestmark = pytest.mark.slow
MARKER = "planted7secret"
ARGUMENTS = ["--hf-token", f"{MARKER}1", f"--data=https://{MARKER}2@example.invalid/d", "--max-tokens", "512"]
FAILING = """
    import os, sys
    print(*sys.argv[1:], os.environ["MYSQL_PWD"], os.environ["SLACK_WEBHOOK_URL"])
    sys.exit(2)
"""
QUOTING = """
    import sys, torch
    class Model(torch.nn.Linear):
        call_count = 0
        def forward(self, x):
            Model.call_count += 1
            if Model.call_count > 1:
                raise RuntimeError(f"the server refused {sys.argv[2]}")
            return super().forward(x)
    Model(2, 2)(torch.ones(3, 2)).sum().backward()
"""


def find_leaks(*directories):
    files = (path for directory in directories for path in directory.rglob("*") if path.is_file())
    return [path for path in files if MARKER.encode() in path.read_bytes()]


@pytest.mark.parametrize("command", ["run", "fix"])
def test_failing_job_leaks_no_secret(probe, script, job_file, tmp_path, prefect_home, command):
    env = {"MYSQL_PWD": f"{MARKER}3", "SLACK_WEBHOOK_URL": f"https://example.invalid/{MARKER}4"}
    side = {"command": ["python", str(script(FAILING)), *ARGUMENTS], "env": env}
    process = probe(command, job_file(target=side, bench=side, checks="replay"), "--out", "out")
    output = process.stdout + process.stderr
    assert process.returncode == 3, output
    assert MARKER not in output
    assert "--max-tokens 512" in output
    leaks = find_leaks(tmp_path / "out", tmp_path / "probe-runs", prefect_home)
    assert {(path.suffix, path.stat().st_mode & 0o777) for path in leaks} == {(".log", 0o600)}


def test_shape_search_leaks_no_secret(probe, script, tmp_path):
    probe("shapes", "--out", "out", "--", "python", script(QUOTING), *ARGUMENTS)
    assert "the server refused <secret>" in (tmp_path / "out/shapes.json").read_text()
    assert find_leaks(tmp_path / "out") == []
