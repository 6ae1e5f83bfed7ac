"""Each command that starts a training on its own account leaves the user's files unchanged."""

import json
import os
import resource
import signal
import subprocess
import time

import psutil
import pytest
from programs import program
from snapshots import snapshot_tree

SAVING = """
import os, shutil
open("train.log", "w").write("new log")
shutil.rmtree("output/checkpoint-8")
model = nn.Linear(16, 4)
torch.save(model.state_dict(), os.path.abspath("output/checkpoint-2.pt"))
model.load_state_dict(torch.load("output/checkpoint-2.pt"))
train(model)
print("finished")
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["dump", "--stop"], "dump"),
        (["free-benchmark"], "free_benchmark"),
        (["shapes"], "shapes"),
        (["fix", "job.yaml"], "target"),
    ],
)
def test_the_writes_go_to_the_output_directory(project, tmp_path, arguments, name):
    program(project, SAVING)
    (project / "job.yaml").write_text("target: {command: python program.py}\nbench: {command: python program.py}")
    before, training = snapshot_tree(project), [] if "fix" in arguments else ["--", "python", "program.py"]
    command = ["probe", *arguments, "--out", tmp_path / "out", *training]
    completed = subprocess.run(command, cwd=project, capture_output=True, text=True)
    assert completed.returncode == 0, completed.stdout + completed.stderr
    assert ("finished" in completed.stdout) == (name == "free_benchmark")
    assert snapshot_tree(project) == before
    assert (tmp_path / f"out/writes/{name}{project}/output/checkpoint-2.pt").is_file()


@pytest.mark.slow
def test_a_stopped_dump_leaves_no_checkpoint_in_a_directory_that_it_shares_with_the_script(probe, tmp_path):
    script = program(tmp_path, "torch.save({}, 'out/checkpoint.pt'); train(Net())")
    assert probe("dump", "--stop", "--out", "out", "--", "python", script).returncode == 0
    assert sorted(path.name for path in (tmp_path / "out").glob("[!.]*")) == ["step0", "writes"]


def test_a_plain_dump_leaves_the_writes_alone(project, tmp_path):
    command = ["probe", "dump", "--out", tmp_path / "out", "--steps", "0,8", "--", "python", program(project, SAVING)]
    completed = subprocess.run(command, cwd=project, capture_output=True, text=True)
    assert sorted(os.listdir(project / "output")) == ["checkpoint-2.pt"]
    assert completed.returncode == 3
    assert "ended before the end of step 8; it ran 2 steps" in completed.stderr


@pytest.mark.slow
def test_a_dump_that_cannot_be_written_exits_with_3(probe, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))

    script = program(tmp_path, "train(Net())")
    completed = probe("dump", "--out", "dump", "--", "python", script, preexec_fn=limit_file_size)
    assert (completed.returncode, completed.stdout[:2]) == (3, "[[")


@pytest.mark.parametrize("command", ["dump", "free-benchmark"])
def test_sigkill_of_the_probe_ends_the_training(tmp_path, command):
    arguments = ["probe", command, "--out", tmp_path / "out", "--", "sh", "-c", "setsid sleep 600 & echo $!; wait"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE) as parent:
        training = psutil.Process(int(parent.stdout.readline()))
        parent.send_signal(signal.SIGKILL)
    for _ in range(600):
        if not training.is_running() or training.status() == psutil.STATUS_ZOMBIE:
            return
        time.sleep(0.1)
    training.kill()
    pytest.fail("the training is still running")


@pytest.mark.slow
def test_each_checkpoint_format_is_redirected_and_read_back(run_protected, project):
    source = """
        import json, os, sys, numpy, torch
        import torch.distributed.checkpoint as dcp
        from safetensors.torch import load_file, save_file
        state, loaded = {"weight": torch.full((3,), float(sys.argv[1]))}, []
        for directory in ("output", os.path.abspath("latest"), f"new-{sys.argv[1]}"):
            os.makedirs(directory, exist_ok=True)
            torch.save(state, f"{directory}/model.pt")
            save_file(state, f"{directory}/model.safetensors")
            numpy.save(f"{directory}/model.npy", state["weight"].numpy())
            dcp.save(state, checkpoint_id=f"{directory}/distributed")
            dcp.load(restored := {"weight": torch.zeros(3)}, checkpoint_id=f"{directory}/distributed")
            states = [restored, torch.load(f"{directory}/model.pt"), load_file(f"{directory}/model.safetensors")]
            loaded += [state["weight"][0].item() for state in states] + [float(numpy.load(f"{directory}/model.npy")[0])]
        print(json.dumps(loaded))
    """
    command = ["python", "-c", f"if True:{source}"]
    subprocess.run([*command, "1"], cwd=project, check=True, capture_output=True)
    before = snapshot_tree(project)
    assert json.loads(run_protected([*command, "2"]).stdout) == [2.0] * 12
    assert snapshot_tree(project) == before


@pytest.mark.mindspore
def test_mindspore_checkpoints_are_redirected_and_read_back(run_protected, project):
    source = """
        import os, sys, mindspore
        cell = mindspore.nn.Dense(1, 1, weight_init=float(sys.argv[1]))
        for path, form in (("output/model.ckpt", "ckpt"), (os.path.abspath("latest/model.safetensors"), "safetensors")):
            mindspore.save_checkpoint(cell, path, format=form)
            print(mindspore.load_checkpoint(path, format=form)["weight"].asnumpy().item())
    """
    command = ["python", "-c", f"if True:{source}"]
    subprocess.run([*command, "1"], cwd=project, check=True, capture_output=True)
    before = snapshot_tree(project)
    assert run_protected([*command, "2"]).stdout.split()[-2:] == ["2.0", "2.0"]
    assert snapshot_tree(project) == before
