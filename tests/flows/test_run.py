"""The real commands and the real flow, on a temporary Prefect server."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from warm import TRAIN

ALL_CHECKS = ["compare", "replay", "free_benchmark", "shapes"]


def result_in(folder):
    return json.loads((folder / "result.json").read_text())


def test_the_demo_finds_its_fault(probe, tmp_path, prefect_home):
    done = probe("demo")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "aten.tanh.default in gate" in done.stdout
    assert "Traceback" not in done.stderr
    (out,) = (tmp_path / "probe-runs").iterdir()
    result = result_in(out)
    assert list(result["checks"]) == ALL_CHECKS
    assert not any(check["problems"] for check in result["checks"].values())
    assert (out / result["culprits"][0]["reproducer"]).is_file()
    assert all((out / name).is_file() for name in ["report.html", *(f"{check}.parquet" for check in ALL_CHECKS)])

    database = sqlite3.connect(prefect_home / "prefect.db")
    query = (
        "select flow_run.id, state_type, data from flow_run join artifact on flow_run_id = flow_run.id where key = ?"
    )
    run, state, summary = database.execute(query, ["demo-summary"]).fetchall()[-1]
    assert state == "FAILED"
    assert "aten.tanh.default" in summary
    tasks = dict(database.execute("select name, state_type from task_run where flow_run_id = ?", [run]))
    assert {tasks[name] for name in ["dump target", "dump bench", *ALL_CHECKS]} == {"COMPLETED"}


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "searched"), [(["--fault", "softmax-scaled"], ["head"]), ([], [])])
def test_the_main_job_on_the_zoo(probe, job_file, tmp_path, fault, searched):
    train = ["python", str(TRAIN)]
    sides = {"target": {"command": [*train, "--honest", *fault]}, "bench": {"command": train}}
    job = job_file(**sides, shapes={"modules": searched})
    done = probe("run", job, "--out", "输出 folder")
    assert done.returncode == bool(fault), done.stdout + done.stderr
    result = result_in(tmp_path / "输出 folder")
    assert [(c["op"], c["module"]) for c in result["culprits"]] == [("aten._softmax.default", "blocks.0")] * bool(fault)
    assert [name for name, check in result["checks"].items() if check["checked"]] == ALL_CHECKS


MODEL = "distilbert/distilgpt2"
FINE_TUNING = f"""
    import torch
    from transformers import AutoModelForCausalLM

    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained({MODEL!r}).train()
    model.lm_head.requires_grad_(False)  # the embedding's update alone would be most of the dump
    optimizer = torch.optim.SGD(model.parameters(), 1e-4)
    tokens = torch.tensor([[464, 2068, 7586, 21831, 18045]])
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
"""


@pytest.mark.slow
def test_the_main_job_on_a_pretrained_model(probe, job_file, script, tmp_path):
    hub = pytest.importorskip("huggingface_hub")
    try:
        for name in ("config.json", "generation_config.json", "model.safetensors"):
            hub.hf_hub_download(MODEL, name)
    except Exception as error:
        pytest.skip(f"cannot download {MODEL}: {error}")
    side = {"command": ["python", str(script(FINE_TUNING))], "env": {"HF_HUB_OFFLINE": 1}}
    job = job_file(target=side, bench=side, shapes={"modules": ["transformer.h.0.mlp"]})
    done = probe("run", job, "--out", "out")
    result = result_in(tmp_path / "out")
    shutil.rmtree(tmp_path / "out")  # gigabytes
    assert done.returncode == 0, done.stdout + done.stderr
    assert [name for name, check in result["checks"].items() if check["checked"]] == ALL_CHECKS
    assert result["checks"]["replay"]["checked"] > 400


CALLER = """
    import sys
    import prefect
    import probe_flows

    assert isinstance(probe_flows.precision_run, prefect.Flow)
    command = ["sh", "-c", "echo run >> tries; [ $(wc -l < tries) = 1 ] && kill -9 $$; echo no $API_KEY; exit 7"]
    job = {"target": {"command": command, "env": {"API_KEY": "s3cr3t-value"}}, "checks": ["replay"], "retries": 3}
    job["write_through"] = "tries"
    try:
        probe_flows.precision_run(job, "first")
    except probe_flows.NotPassed as error:
        print(error.result.verdict, len(open("tries").readlines()), error.result.checks["replay"].problems)
    print(probe_flows.run(job).verdict, probe_flows.precision_run(job, return_state=True).name)
    assert not {"torch", "numba"} & {*sys.modules}
"""


@pytest.mark.slow
def test_a_caller_gets_the_result_and_prefect_gets_no_secret(script, tmp_path, prefect_home):
    done = subprocess.run([sys.executable, script(CALLER)], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    first, second = done.stdout.splitlines()
    assert first.startswith("incomplete 2 ")  # tried again after the kill, but not after the command's own failure
    assert "no <API_KEY>" in first
    assert second == "incomplete Failed"
    files = [*prefect_home.glob("prefect.db*"), tmp_path / "first/result.json", tmp_path / "first/report.html"]
    assert not [file for file in files if b"s3cr3t" in file.read_bytes()]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_ended_flow_leaves_no_process(job_file, tmp_path, until, gone, number):
    command = ["sh", "-c", "rm job.yaml; setsid sleep 600 & touch started; wait"]
    job = job_file(target={"command": command}, checks="replay", write_through="started")
    (temporary_directory := tmp_path / "tmp").mkdir()
    options = {"stderr": subprocess.PIPE, "text": True, "env": os.environ | {"TMPDIR": str(temporary_directory)}}
    with subprocess.Popen(["probe", "run", job, "-o", tmp_path / "out"], **options) as flow:
        until(Path(tmp_path, "started").exists)
        family = psutil.Process(flow.pid).children(recursive=True)
        flow.send_signal(number)
        said = flow.stderr.read()
    assert until(lambda: gone(family), 30)
    assert until(lambda: not any(temporary_directory.glob("probe-*")), 30)
    assert job.exists()
    assert "Traceback" not in said
    assert ("to resume" in said) == (number == signal.SIGINT)
