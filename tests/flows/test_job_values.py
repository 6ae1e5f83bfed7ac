"""Job values that could be misread: variables, commas, sizes, and very large inputs."""

import re

import pytest
import yaml

from probe_core import settings, yaml_files
from probe_core.errors import UsageError
from probe_core.job import as_job, load_job

TARGET = "target: {command: a}\n"


@pytest.fixture
def load_text(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/user")
    monkeypatch.setenv("DATA", "/my data")
    for name in ("PYTHONPATH", "UNSET"):
        monkeypatch.delenv(name, raising=False)

    def load(text):
        (tmp_path / "job.yaml").write_text(text)
        return load_job(tmp_path / "job.yaml")

    return load


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ('t $HOME/a ${HOME}b "$DATA/c" $DATA', ["t", "/home/user/a", "/home/userb", "/my data/c", "/my data"]),
        ("~/bin/t ~ --data=~/d a~/b", ["/home/user/bin/t", "/home/user", "--data=/home/user/d", "a~/b"]),
        ("t $OWN ${UNSET:-$HOME/x}", ["t", "own", "/home/user/x"]),
        (
            r"""t '$HOME' \$HOME "\$HOME" '~/a' '\$UNSET' 5$""",
            ["t", "$HOME", "$HOME", "$HOME", "~/a", r"\$UNSET", "5$"],
        ),
        ("t ~model.dropout a=${seed} b=${oc.env:X}", ["t", "~model.dropout", "a=${seed}", "b=${oc.env:X}"]),
        ("bash -c 'echo $UNSET ~ $(pwd)' $HOME", ["bash", "-c", "echo $UNSET ~ $(pwd)", "/home/user"]),
        ('/bin/bash -eo pipefail -lc "t $RANK"', ["/bin/bash", "-eo", "pipefail", "-lc", "t $RANK"]),
        (["torchrun", "--no-python", "sh", "-c", "t $RANK"], ["torchrun", "--no-python", "sh", "-c", "t $RANK"]),
        ("bash run.sh -c $HOME/c", ["bash", "run.sh", "-c", "/home/user/c"]),
        (["python", "t.py", "-c", "$HOME/c", "~/d"], ["python", "t.py", "-c", "/home/user/c", "/home/user/d"]),
    ],
)
def test_command_expands_variables_and_home(load_text, command, expected):
    job = load_text(yaml.safe_dump({"target": {"command": command, "env": {"OWN": "own"}}}))
    assert job.command().argv == expected
    assert as_job(job.model_dump()).command().argv == expected


def test_env_expands_variables_and_home(load_text, monkeypatch, tmp_path):
    text = "target:\n command: a\n env:\n  PYTHONPATH: $PYTHONPATH:/x\n  A: ~/a:~/b\n  B: $A:$PWD\n  C: pa$$word\\$X\n"
    assert load_text(text).command().env == {
        "PYTHONPATH": "/x",
        "A": "/home/user/a:/home/user/b",
        "B": f"/home/user/a:/home/user/b:{tmp_path}",
        "C": "pa$$word$X",
    }
    monkeypatch.setenv("PYTHONPATH", "/site")
    assert load_text(text).command().env["PYTHONPATH"] == "/site:/x"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("target: {command: t, env: {CARDS: 0,1,2,3}}", "job.yaml:1: inside { }, a comma ends the value"),
        ("target:\n command: t\n env: {A: x,y, B: z}", "job.yaml:3: inside { }"),
        ("target: {command: t --cards 0,1}", "in quotes"),
        ("target: {command: t ${HOME}}", "put a value that has ${NAME} in quotes"),
        ("target: {command: t $UNSET}", "job.yaml:1: target: command uses $UNSET, which is not set"),
        ("target: {command: t, env: {A: $UNSET/x}}", "env.A uses $UNSET"),
        ("target: {command: t, env: {A: $(nproc)}}", "needs a shell"),
        (TARGET + "budget: 300", "job.yaml:2: budget: 300 has no unit"),
        (TARGET + "keep: {size: 300}", "keep.size: 300 has no unit"),
        (TARGET + "budget: 1,5GB", "not a size"),
    ],
)
def test_ambiguous_value_is_refused(load_text, text, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        load_text(text)


def test_quoted_commas_and_explicit_sizes_are_accepted(load_text):
    job = load_text('target: {command: t, env: {A: "0,1", B: , C: 2,}}\nbudget: 21474836480\nkeep: {size: 300B}')
    assert job.command().env == {"A": "0,1", "B": "", "C": "2"}
    assert (job.budget, job.keep.size) == (20 << 30, 300)


def test_comma_separated_names_are_lists(load_text):
    job = load_text(
        "target:\n command: a\n devices: npu:0, npu:1\nops: mm, addmm\nmodules: head,blocks.[0,1]\n"
        "phases: forward\N{FULLWIDTH COMMA}backward\nchecks: replay, shapes\n"
        "free_benchmark:\n ops: mm, addmm\nshapes:\n modules: head\n"
    )
    assert job.ops == job.free_benchmark.ops == ["mm", "addmm"]
    assert (job.modules, job.shapes.modules) == (["head", "blocks.[0,1]"], ["head"])
    assert (job.phases, job.checks) == (["forward", "backward"], ["replay", "shapes"])
    assert job.target.devices == ["npu:0", "npu:1"]


@pytest.mark.parametrize("values", ["[" + "1," * 200 + "]", "\n" + "- 1\n" * 200], ids=["flow", "block"])
def test_too_many_values_are_refused_before_composing(load_text, monkeypatch, values):
    monkeypatch.setattr(yaml_files, "MAX_VALUES", 100)
    monkeypatch.delattr(yaml, "compose")
    with pytest.raises(UsageError, match="values, or nested"):
        load_text(f"steps: {values}")


def test_overlapping_ranges_count_once():
    assert settings.numbers("7,2-5,0,4-6,3") == [0, 2, 3, 4, 5, 6, 7]
    assert settings.numbers([f"{start}-999000" for start in range(2000)]) == list(range(999_001))
    with pytest.raises(ValueError, match="more than 1,000,000"):
        settings.numbers("0-600000,700000-1300000")


def test_error_message_is_short(load_text):
    with pytest.raises(UsageError, match="and 19,990 more errors") as many_keys:
        load_text(TARGET + "".join(f"key{index}: 1\n" for index in range(20_000)))
    with pytest.raises(UsageError, match="neither a number") as long_value:
        load_text(TARGET + "steps: " + "x" * 100_000)
    assert len(str(many_keys.value)) < 6000
    assert len(str(long_value.value)) < 1000
