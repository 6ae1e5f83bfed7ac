"""Whole jobs on real trainers: they check a complete step, name planted faults, and change none of the user's files."""

import json
import socket
import subprocess

import pytest
from snapshots import snapshot_tree
from warm import TESTS

pytestmark = pytest.mark.slow
TRAINERS, WITH_FAULTS = TESTS / "zoo/trainers", str(TESTS / "zoo/with_faults.py")
HUGGING_FACE = str(TRAINERS / "hugging_face.py")
# Name -> the script with its arguments, further job keys, and the expected step, trainer step and learning rate.
TRAININGS = {
    "trainer": ([HUGGING_FACE], {}, (1, 2, 0.00025)),
    "evaluate-first": ([HUGGING_FACE, "--evaluate-first"], {}, (2, 2, 0.00025)),
    "resume": ([HUGGING_FACE, "--resume"], {}, (0, 7, 0.0005)),
    "explicit-step": ([HUGGING_FACE], {"steps": [3]}, (3, 4, 0.00075)),
    "lightning": ([str(TRAINERS / "lightning_llama.py")], {}, (1, 0, 0.001)),
    "ddp": ([str(TRAINERS / "data_parallel.py"), "ddp"], {}, (1, None, 0.001)),
    "fsdp2": ([str(TRAINERS / "data_parallel.py"), "fsdp2"], {}, (1, None, 0.001)),
}


def build_command(name, *prefix):
    arguments = [*prefix, *TRAININGS[name][0]]
    if name not in ("ddp", "fsdp2"):
        return ["python", *arguments]
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = ["--master-addr", "127.0.0.1", "--master-port", str(server.getsockname()[1])]
    return ["env", "GLOO_SOCKET_IFNAME=lo", "torchrun", "--nproc-per-node", "2", *address, *arguments]


@pytest.fixture
def run_job(probe, job_file, tmp_path):
    """Run a job, assert that it changed no file, and return its result."""

    def run_and_compare_files(out, **keys):
        job = job_file(**keys)
        before = snapshot_tree(tmp_path, ["probe-runs"])
        completed = probe("run", job, "--out", f"probe-runs/{out}")
        assert snapshot_tree(tmp_path, ["probe-runs"]) == before
        result = json.loads((tmp_path / "probe-runs" / out / "result.json").read_text())
        assert all(f"Checked {step['title']}: {step['description']}" in completed.stdout for step in result["steps"])
        return result

    return run_and_compare_files


@pytest.mark.parametrize("name", TRAININGS)
def test_a_default_job_passes_and_planted_faults_are_named(run_job, tmp_path, name):
    _, keys, expected_step = TRAININGS[name]
    first_run = [word.replace("--resume", "--stop-early") for word in build_command(name)]
    subprocess.run(first_run, cwd=tmp_path, check=True, capture_output=True)

    result = run_job("healthy", target={"command": build_command(name)}, **keys)
    assert result["verdict"] == "pass", result["checks"]
    assert list(result["checks"]) == ["replay", "free_benchmark", "shapes"]
    assert [step["rank"] for step in result["steps"]] == ([0, 1] if name in ("ddp", "fsdp2") else [0])
    for step in result["steps"]:
        assert (step["step"], step["trainer_step"], *step["learning_rates"]) == pytest.approx(expected_step)
        assert (step["phases"], step["weights_changed"]) == (["forward", "backward", "optimizer"], True)
        assert 4 < step["loss"] < 5  # about the logarithm of the vocabulary size

    result = run_job("faulty", target={"command": build_command(name, WITH_FAULTS)}, checks="replay", **keys)
    backward, optimizer = result["culprits"]
    assert (backward["op"], backward["phase"]) == ("aten.silu_backward.default", "backward")
    assert backward["module"].endswith(("layers.1.mlp.act_fn", "1.1"))
    assert optimizer["op"] in ("aten.addcdiv_.default", "aten._fused_adamw_.default")
    assert backward["reproducer"] and optimizer["reproducer"], result["notes"]


def test_a_finished_training_that_resumes_with_a_learning_rate_of_zero_passes_and_says_so(run_job, tmp_path):
    subprocess.run(["python", HUGGING_FACE], cwd=tmp_path, check=True, capture_output=True)
    result = run_job("out", target={"command": ["python", HUGGING_FACE, "--resume"]}, checks="replay")
    assert (result["verdict"], [step["weights_changed"] for step in result["steps"]]) == ("pass", [False])
    assert any("does not verify the weight update" in note for note in result["notes"])


def test_another_learning_rate_under_warm_up_fails(run_job):
    target, bench = (["python", HUGGING_FACE, "--learning-rate", rate] for rate in ("0.1", "0.001"))
    result = run_job("out", target={"command": target}, bench={"command": bench}, checks="compare")
    assert [(culprit["cause"], culprit["phase"]) for culprit in result["culprits"]] == [("argument", "optimizer")]
    assert [step["learning_rates"] for step in result["steps"]] == [[0.025], [0.00025]]
