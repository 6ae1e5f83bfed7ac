"""An error in the probe never reaches the training, and work that the probe cannot see is never a pass."""

import pytest
import warm
from programs import calls, program

from probe_core.capture.dumping import SAME_DRAWS

BREAK_PROBE = """
import pkgutil
def raise_error(*args, **kwargs):
    raise RuntimeError("planted in the probe")
owner, _, name = sys.argv[1].rpartition(".")
setattr(pkgutil.resolve_name(f"probe_core.capture.{owner}"), name, raise_error)
model = nn.Sequential(Net(), nn.Dropout(0.5))
train(model, steps=3)
"""


@pytest.mark.parametrize(
    "function",
    [
        "pytorch.adapter.describe_op",
        "pytorch.adapter.tensors_of",
        "pytorch.adapter._has_weights",
        "pytorch.updates._get_parameters",
        "pytorch.sites:Sites.here",
        "pytorch.sites:Sites._place",
        "pytorch.draws:SameDraws.run",
        "names:Names.name",
        "activity:StepActivity.record_loss",
        "activity:StepActivity.check_weights",
        "recorder:Recorder.leave",
    ],
)
def test_an_exception_in_the_probe_leaves_the_training_unchanged(tmp_path, function):
    script = program(tmp_path, BREAK_PROBE)
    assert warm.dump(tmp_path / "dump", script, function, rewriters=[SAME_DRAWS]) == warm.run(script, function)
    result = warm.replay(tmp_path / "dump", tmp_path / "out")
    assert result.verdict == "incomplete"
    assert "planted in the probe" in result.checks["replay"].problems[0]


def test_an_output_that_cannot_be_inspected_leaves_the_training_unchanged(tmp_path):
    script = program(
        tmp_path,
        """
        class Output(dict):
            def items(self):
                raise NotImplementedError
        class Model(Net):
            def forward(self, x):
                return Output(logits=super().forward(x))
        model = Model()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(3):
            model(batch())["logits"].sum().backward()
            optimizer.step()
        show(model)
        """,
    )
    assert warm.dump(tmp_path / "dump", script) == warm.run(script)
    assert warm.replay(tmp_path / "dump", tmp_path / "out").verdict == "incomplete"


THREADS = """
from concurrent.futures import ThreadPoolExecutor
def call_in_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()
model = Net()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
"""


@pytest.mark.parametrize("steps", [0, 1])
@pytest.mark.parametrize(
    "body",
    [
        "train(lambda x: call_in_thread(model, x), optimizer)",
        "Net.run = lambda self, block, x: call_in_thread(block, x); train(model, optimizer)",
    ],
    ids=["model", "block"],
)
def test_a_forward_pass_on_another_thread_is_incomplete(tmp_path, body, steps):
    script = program(tmp_path, f"{THREADS}show = lambda _: print(model.head.bias.tolist())\n{body}")
    assert warm.dump(tmp_path / "dump", script, steps=steps) == warm.run(script)
    result = warm.replay(tmp_path / "dump", tmp_path / "out")
    assert result.verdict == "incomplete"
    assert "ran on another thread" in result.checks["replay"].problems[0]


def test_a_training_that_runs_on_one_worker_thread_is_captured(tmp_path):
    script = program(tmp_path, THREADS + "call_in_thread(train, model, optimizer)")
    assert warm.dump(tmp_path / "dump", script, steps="0,1") == warm.run(script)
    for step in warm.steps(tmp_path / "dump"):
        assert [call.module for call in calls(step, "gelu_backward")] == ["blocks.1", "blocks.0"]
    assert warm.replay(tmp_path / "dump", tmp_path / "out").verdict == "pass"
