"""The stages of a job, without Prefect."""

import site
import sys
import threading
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from markdown_it import MarkdownIt

from probe_core import examples
from probe_core.errors import ProbeError, UsageError
from probe_core.findings import Finding, Outcome
from probe_core.job import as_job
from probe_core.pipeline import devices, messages, stages, verdict
from probe_core.pipeline.run import admit, open_run
from probe_core.pipeline.site import Site
from probe_core.report.aggregate import aggregate

HANGS = ["sh", "-c", "setsid sleep 600 & echo $! > draft; mv draft pid; wait"]


@pytest.fixture
def job(tmp_path):
    def make(command=(sys.executable,), env=None, devices=None, **keys):
        return as_job({"folder": tmp_path, "target": {"command": command, "env": env, "devices": devices}, **keys})

    return make


@pytest.mark.parametrize(
    ("keys", "checks", "sides"),
    [
        ({"bench": {"command": "sh"}}, "compare replay free_benchmark shapes", "target bench"),
        ({}, "replay free_benchmark shapes", "target"),
        ({"task": "statistics"}, "free_benchmark shapes nonfinite", "target"),
        ({"bench": {"command": "sh"}, "checks": ["shapes"]}, "shapes", ""),
        ({"bench": {"baseline": "last-pass"}, "checks": ["compare"]}, "nonfinite", "target"),
    ],
)
def test_the_default_is_every_check_that_applies(job, tmp_path, keys, checks, sides):
    with open_run(job(**keys), tmp_path / "out") as run:
        assert (run.checks, run.sides) == (checks.split(), sides.split())
        assert {*run.not_run} == {"compare", "replay", "free_benchmark", "shapes"} - {*run.checks}


def test_a_folder_takes_a_new_run_or_resumes_its_own(job, tmp_path):
    def refused(job, message):
        with pytest.raises(UsageError, match=message), open_run(job, out):
            pass

    out = tmp_path / "输出 1"
    with open_run(job(), out) as run:
        run.log("target").write_text("interrupted")
        refused(job(), "another run is writing")
    refused(job(name="other"), "already holds logs")
    with open_run(job(), out):
        (out / "notes.txt").write_text("mine")
    refused(job(), r"already holds notes\.txt")
    (out / "notes.txt").rename(out / "result.json")
    refused(job(), "a finished run")
    refused(job("no-such-program"), "cannot run no-such-program")
    refused(job(references=["formulas.py"]), "does not exist")


def test_bad_input_ends_the_command_before_prefect_starts(probe, job_file, tmp_path):
    done = probe("run", job_file(target={"command": "sh"}), "--out", tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "already holds job.yaml" in done.stderr


@pytest.fixture
def other_python(tmp_path):
    """An environment of its own, which is empty."""
    venv.create(tmp_path / "other", symlinks=True)
    return tmp_path / "other/bin/python"


def packages_of(python):
    return next(python.parents[1].glob("lib/python*/site-packages"))


@pytest.mark.parametrize("program", ["python", "torchrun"])
def test_an_environment_without_the_probe_is_named_before_the_training_starts(job, tmp_path, other_python, program):
    other_python.with_name("torchrun").write_text(f"#!{other_python}\n")
    other_python.with_name("torchrun").chmod(0o755)
    elsewhere = job([program, "train.py"], {"PATH": "other/bin"})
    admit(elsewhere, tmp_path / "out")  # with no framework, it can only be a launcher
    (packages_of(other_python) / "torch.py").touch()
    with pytest.raises(UsageError, match=f"{other_python} -m pip install precision-probe"):
        admit(elsewhere, tmp_path / "out")


def test_behind_a_shell_it_is_named_when_the_command_ends(job, tmp_path, other_python):
    behind = job(["sh", "-c", f"{other_python} -c pass"])
    with open_run(behind, tmp_path / "out") as run, pytest.raises(UsageError, match="install precision-probe"):
        stages.perform(stages.dump, run, "target")


def test_a_failing_command_shows_its_last_lines_but_no_secret(job, tmp_path):
    failing = job(["sh", "-c", "echo bad login $HF_TOKEN at https://me:pw@host; exit 7"], {"HF_TOKEN": "hf_123456"})
    with open_run(failing, tmp_path / "out") as run, pytest.raises(ProbeError) as failure:
        stages.perform(stages.dump, run, "target")
    outcome = verdict.judge(run, "replay", {"target": failure.value})
    assert outcome.verdict == "incomplete"
    assert "status 7" in outcome.problems[0]
    assert "bad login <HF_TOKEN> at https://<password>@host" in outcome.problems[0]
    assert not stages.is_transient(failure.value)


def test_a_kill_for_memory_is_worth_another_try(job, tmp_path):
    with open_run(job(["sh", "-c", "kill -9 $$"]), tmp_path / "out") as run, pytest.raises(ProbeError) as failure:
        stages.perform(stages.dump, run, "target")
    assert stages.is_transient(failure.value)


def test_a_stage_ends_at_the_time_limit(job, tmp_path):
    with open_run(job(HANGS, time_limit=2), tmp_path / "out") as run, pytest.raises(ProbeError, match="limit of 2 s"):
        stages.perform(stages.dump, run, "target")
    assert not [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(tmp_path)]


def test_a_stage_and_all_that_it_started_end_with_the_run(job, tmp_path, until, gone):
    with ThreadPoolExecutor() as pool, open_run(job(HANGS, write_through=tmp_path), tmp_path / "out") as run:
        stage = pool.submit(stages.perform, stages.dump, run, "target")
        until((tmp_path / "pid").exists)
        escaped = psutil.Process(int((tmp_path / "pid").read_text()))
    assert isinstance(stage.exception(), ProbeError)
    assert gone([escaped])


def test_a_dump_from_another_environment_is_kept_until_its_code_changes(job, tmp_path, other_python):
    (packages_of(other_python) / "ours.pth").write_text(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")
    examples.copy_to(tmp_path / "code")
    admit(job([other_python]), tmp_path / "out")
    command = ["sh", "-c", f"echo >> starts; exec {other_python} code/train.py"]
    for _ in range(2):
        with open_run(job(command, task="statistics", write_through="starts"), tmp_path / "out") as run:
            assert stages.perform(stages.dump, run, "target").problems == []
    assert (tmp_path / "starts").read_text() == "\n"
    assert stages.nonfinite(run, run.dump("target")).verdict == "pass"
    (tmp_path / "code/train.py").write_text("raise SystemExit(9)")
    with open_run(run.job, run.out) as run, pytest.raises(ProbeError, match="status 9"):
        stages.perform(stages.dump, run, "target")


def test_a_crashed_check_takes_no_other_down(job, tmp_path):
    fault = Outcome(check="replay", checked=1, findings=[Finding(cause="kernel", op="mm", module="", why="wrong")])
    with open_run(job(), tmp_path / "out") as run:
        crashed = {"shapes": RuntimeError("worker died")}
        assert verdict.conclude(run, crashed | {"replay": fault}).verdict == "fail"
        result = verdict.conclude(run, crashed | {"replay": Outcome(check="replay", checked=1)})
    assert (result.verdict, result.checks["replay"].verdict) == ("incomplete", "pass")
    assert "worker died" in result.checks["shapes"].problems[0]


@pytest.mark.parametrize(
    ("declared", "cards"),
    [(None, ["npu-4", "npu-6"]), ("npu", ["npu-4", "npu-6"]), ("npu:1", ["npu-6"]), ("cpu", []), ("gpu:2", ["gpu-2"])],
)
def test_cards_are_named_as_the_machine_numbers_them(job, declared, cards):
    visible = {"ASCEND_RT_VISIBLE_DEVICES": "4,6", "CUDA_VISIBLE_DEVICES": ""}
    assert devices.cards(job(env=visible, devices=declared), "target") == cards


@pytest.mark.parametrize(
    ("one", "other", "waits"),
    [
        ({"devices": "npu:0"}, {"devices": ["npu:1", "npu:0"]}, True),
        ({"devices": "npu:0"}, {"devices": "npu:1"}, False),
        ({"devices": "cpu"}, {"devices": "cpu"}, False),
        ({"devices": "cpu", "parallel": False}, {"devices": "cpu", "parallel": False}, True),
        ({"devices": "cpu", "command": "torchrun a.py"}, {"devices": "cpu", "command": "torchrun b.py"}, True),
    ],
)
def test_commands_take_turns_where_they_need_the_same(job, one, other, waits):
    entered = threading.Event()

    def second():
        with devices.turn(job(**other), "target"):
            entered.set()

    with ThreadPoolExecutor() as pool, devices.turn(job(**one), "target"):
        pool.submit(second)
        assert entered.wait(0.3 if waits else 60) != waits
    assert entered.is_set()


def test_a_deployment_reaches_nothing_outside_its_folders(tmp_path):
    site = Site(examples.copy_to(tmp_path / "jobs"), tmp_path / "runs", tmp_path / "runs")
    (site.runs / "night/target").mkdir(parents=True)
    (site.runs / "link").symlink_to(tmp_path / "jobs")
    examples.copy_to(tmp_path / "elsewhere")
    assert site.job("demo").name == "demo"
    assert site.dump("night/target") == site.runs / "night/target"
    for name in ("../elsewhere/demo", str(tmp_path / "elsewhere/demo.yaml"), "train.py", "*"):
        with pytest.raises(UsageError, match="the jobs are demo"):
            site.job(name)
    for name in ("../jobs", str(tmp_path), "link"):
        with pytest.raises(UsageError, match="no dump"):
            site.dump(name)


def test_names_stay_text_in_markdown():
    name = "`<img src=x> [a](http://b) *c*\n# d"
    finding = Finding(cause="kernel", op=name, module=name, source=name, why=name)
    result = aggregate([Outcome(check="replay", findings=[finding], problems=[name], notes=[name])], name)
    page = MarkdownIt().render(messages.markdown(result, Path(name)))
    assert not any(tag in page for tag in ("<img", "<a ", "<em>", "<h1>"))
    assert page.count("&lt;img src=x&gt;") == 8


@pytest.mark.parametrize(
    ("keys", "seconds"),
    [({}, 8), ({"checks": "shapes"}, 120), ({"shapes": {"modules": "head"}}, 120), ({"shapes": {"time_budget": 3}}, 3)],
)
def test_the_shape_search_is_short_unless_the_job_asks_for_it(job, keys, seconds):
    assert job(**keys).shape_options.time_budget == seconds
