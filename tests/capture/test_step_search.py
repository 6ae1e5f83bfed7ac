"""With no steps given, a run watches the first step that updates a weight, and says what that step did."""

import sys

import pytest
import warm
from programs import calls, named, program

from probe_core.capture.dumping import DumpOptions, dump_command
from probe_core.capture.launch import Command
from probe_core.capture.plan import Plan
from probe_core.errors import ProbeError

COMPLETE = ("forward", "backward", "optimizer")
LOOP = f"""
sys.path.insert(0, {str(warm.TRAIN.parent)!r})
import numpy, standin
scale = 1.3 if "other-data" in sys.argv else 1
if "fault" in sys.argv:
    standin.replace("addcdiv_", lambda native_kernel, x, a, b, *, value=1: native_kernel(x, a, b, value=-value))

def evaluate(model, batch_count):
    with torch.no_grad():
        for _ in range(batch_count):
            model.eval()(batch())
    model.train()

def fit(model, optimizer=None, learning_rate=lambda step: 0.01, scaler=None, step_count=14):
    optimizer = optimizer or torch.optim.AdamW(model.parameters())
    scaler = scaler or torch.amp.GradScaler("cpu", enabled=False)
    for step in range(step_count):
        optimizer.param_groups[0]["lr"] = learning_rate(step)
        optimizer.zero_grad()
        inputs = torch.from_numpy(numpy.random.default_rng(step).normal(0, scale, (12, 16)).astype("float32"))
        loss = model(inputs).square().mean()
        print(loss.item())
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

model = Net()
"""
HALF_GRADIENT = "model.head.weight.register_hook(lambda gradient: gradient.half().float())\n"
OVERFLOW = HALF_GRADIENT + 'fit(model, scaler=torch.amp.GradScaler("cpu", 2.0**30, backoff_factor=2.0**-9))'


def build_search_plan(directory):
    return Plan(watchers=[DumpOptions().build_recorder(directory, None)], steps=None, is_automatic=True)


@pytest.fixture
def search_step(tmp_path):
    """Dump a program with a step search. Return its only step, and the losses that it printed."""

    def run_search(body, *args, name="dump"):
        output = warm.run(program(tmp_path, LOOP + body), *args, plan=build_search_plan(tmp_path / name))
        (step,) = warm.steps(tmp_path / name)
        return step, [float(line) for line in output.splitlines()]

    return run_search


@pytest.mark.parametrize(
    ("body", "step_number", "training_index"),
    [
        ("fit(model)", 0, 0),
        ("evaluate(model, 30); fit(model)", 30, 0),
        ("optimizer = torch.optim.AdamW(model.parameters()); evaluate(model, 30); fit(model, optimizer)", 0, 0),
        (
            "optimizer = torch.optim.AdamW(model.parameters()); model.eval()(batch()); fit(model.train(), optimizer)",
            0,
            0,
        ),
        ("fit(model.eval())", 0, 0),
        ("fit(model, learning_rate=lambda step: 0.01 * (step > 2))", 3, 3),
        ("model.head.weight.data[0] = -0.0; fit(model, learning_rate=lambda step: 0.01 * step)", 1, 1),
        (OVERFLOW, 2, 2),
        ("model.head = nn.LazyLinear(4); fit(model)", 0, 0),
    ],
    ids=[
        "plain",
        "evaluation",
        "after-optimizer",
        "with-gradients",
        "eval-mode",
        "warm-up",
        "negative-zero",
        "overflow",
        "lazy",
    ],
)
def test_the_first_complete_step_is_checked(search_step, tmp_path, body, step_number, training_index):
    step, losses = search_step(body)
    summary = step.manifest.summary
    assert (summary.step, summary.training_index, summary.phases) == (step_number, training_index, COMPLETE)
    assert (summary.weights_changed, summary.learning_rates) == (True, (0.01,))
    assert summary.loss == pytest.approx(losses[training_index])
    for kind in ("module_output", "update"):
        assert len(calls(step, kind=kind, module="head")) == 1
    assert {t.slot for call in calls(step, kind="gradient", module="head") for t in call.tensors} >= {"weight", "bias"}
    assert "head" in {call.module for call in calls(step, "addcdiv_")}
    result = warm.replay(tmp_path / "dump", tmp_path / "replay")
    assert (result.verdict, [checked.step for checked in result.steps]) == ("pass", [step_number])
    search_step(body, "fault", name="faulty")
    assert [op for op, _ in named(warm.replay(tmp_path / "faulty", tmp_path / "replay"))] == ["aten.addcdiv_.default"]


def test_a_frozen_teacher_is_a_part_of_the_step(search_step):
    step, _ = search_step("""
teacher, optimizer = Block().eval(), torch.optim.SGD(model.parameters(), 0.1)
with torch.no_grad():
    targets = teacher(batch())
model(targets).sum().backward()
optimizer.step()
""")
    assert len(calls(step, kind="module_output", op="Block")) == 3


def test_an_update_without_an_optimizer_is_found_after_accumulation(search_step):
    step, _ = search_step("""
for index in range(6):
    model(batch()).sum().backward()
    for parameter in model.parameters() if index % 3 == 2 else ():
        parameter.detach().numpy()[...] -= 0.1 * parameter.grad.numpy()
""")
    assert (step.manifest.step, step.manifest.summary.weights_changed) == (2, True)


def test_after_a_step_with_no_update_the_data_must_still_be_equal(search_step, tmp_path):
    warm_up = "fit(model, learning_rate=lambda step: step / 100)"
    for name in ("bench", "same", "other-data"):
        assert search_step(warm_up, name, name=name)[0].manifest.step == 1
    assert warm.compare(tmp_path / "same", tmp_path / "bench", tmp_path / "out").verdict == "pass"
    assert warm.compare(tmp_path / "other-data", tmp_path / "bench", tmp_path / "out").culprits[0].cause == "data"


@pytest.mark.xfail(strict=True, reason="a call of an untrained copy cannot be told from the call of a teacher")
def test_an_evaluation_of_a_copy_on_one_side_is_passed_over(search_step, tmp_path):
    body = "import copy\noptimizer = torch.optim.AdamW(model.parameters())\nevaluate(copy.deepcopy(model), {})\n"
    for name, batch_count in (("target", 3), ("bench", 0)):
        search_step(body.format(batch_count) + "fit(model, optimizer)", name=name)
    assert warm.compare(tmp_path / "target", tmp_path / "bench", tmp_path / "out").verdict == "pass"


def test_explicit_steps_keep_their_numbers_and_say_what_they_lack(tmp_path):
    script = program(tmp_path, LOOP + "evaluate(model, 1); fit(model, learning_rate=lambda step: step / 100)")
    warm.dump(tmp_path / "dump", script, steps="0-2")
    descriptions = [step.description for step in warm.replay(tmp_path / "dump", tmp_path / "out").steps]
    assert descriptions[0].startswith("inference only")
    assert descriptions[1].startswith("forward, backward, optimizer; no weight changed; loss ")
    assert descriptions[2].startswith("forward, backward, optimizer; weights changed; loss ")
    assert [description.rpartition("; ")[2] for description in descriptions[1:]] == [
        "learning rate 0",
        "learning rate 0.01",
    ]


@pytest.mark.slow
def test_a_command_that_fails_during_the_search_leaves_a_step_to_check(tmp_path):
    script, directory = program(tmp_path, LOOP + "evaluate(model, 2); sys.exit(7)"), tmp_path / "dump"
    with pytest.raises(ProbeError, match="status 7"):
        dump_command(Command([sys.executable, str(script)]), build_search_plan(directory), directory, tmp_path / "log")
    assert [step.manifest.summary.phases for step in warm.steps(directory)] == [("forward",)]


@pytest.mark.slow
def test_preprocessing_in_other_processes_does_not_delay_the_stop(tmp_path):
    script = program(
        tmp_path,
        """
        import multiprocessing
        def preprocess_batch(size):
            return nn.Softsign()(torch.ones(size)).tolist()
        if "prepare" in sys.argv:
            with torch.no_grad():
                Block()(batch())
        else:
            with multiprocessing.get_context("fork").Pool(2) as pool:
                pool.map(preprocess_batch, [1, 2, 3])
                train(Net())
        """,
    )
    command = Command(["sh", "-c", f"python {script} prepare && python {script} && echo continued"])
    ran = dump_command(command, build_search_plan(tmp_path / "dump"), tmp_path / "dump", tmp_path / "log")
    assert (ran.problems, [summary.phases for summary in ran.steps]) == ([], [COMPLETE])
    assert "continued" not in (tmp_path / "log").read_text()


@pytest.mark.parametrize(("argument", "expected"), [("same", []), ("other-data", ["data"])])
def test_the_update_is_not_compared_after_a_step_that_only_one_scaler_skips(search_step, tmp_path, argument, expected):
    warm_up = "fit(model, learning_rate=lambda step: step / 100{})"
    search_step(warm_up.format(""), name="bench")
    scaler = ', scaler=torch.amp.GradScaler("cpu", 2.0**30, backoff_factor=2.0**-20)'
    step, _ = search_step(HALF_GRADIENT + warm_up.format(scaler), argument, name="target")
    assert (step.manifest.step, step.manifest.summary.skipped_count) == (1, 1)
    result = warm.compare(tmp_path / "target", tmp_path / "bench", tmp_path / "out")
    assert ([culprit.cause for culprit in result.culprits], result.checks["compare"].problems) == (expected, [])
    assert any("update of step 1 was not compared" in note for note in result.notes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "step_number", "phases", "problem"),
    [
        ("fit(model, learning_rate=lambda step: 0.01 * (step > 11), step_count=10**9)", 12, COMPLETE, None),
        ("evaluate(nn.Linear(16, 4), 10**9)", 0, ("forward",), None),
        ("optimizer = torch.optim.AdamW(model.parameters()); evaluate(model, 3)", 0, ("forward",), None),
        (
            "optimizer = torch.optim.SGD(model.parameters())\nfor _ in range(400): model.eval()(batch())",
            0,
            ("forward",),
            None,
        ),
        ("for _ in range(3): model(batch()).sum().backward()", 0, COMPLETE[:2], None),
        ("fit(model, learning_rate=lambda step: 0, step_count=10**9)", 0, COMPLETE, "in the first 100 steps"),
        ("fit(model, learning_rate=lambda step: 0)", 0, COMPLETE, None),
        (
            "standin.replace('addcdiv_', lambda native_kernel, x, *_, **__: x)\n"
            "fit(model, torch.optim.Adam(model.parameters()), lambda step: step / 100)",
            1,
            COMPLETE,
            "in the first 14 steps",
        ),
    ],
    ids=[
        "long-warm-up",
        "inference",
        "unused-optimizer",
        "long-evaluation",
        "gradients-only",
        "endless-zero",
        "zero-rate",
        "no-update",
    ],
)
def test_the_search_is_bounded_and_checks_the_best_step(tmp_path, body, step_number, phases, problem):
    command, directory = Command([sys.executable, str(program(tmp_path, LOOP + body))]), tmp_path / "dump"
    problems = dump_command(command, build_search_plan(directory), directory, tmp_path / "log").problems
    (step,) = warm.steps(directory)
    assert (step.manifest.step, step.manifest.summary.phases, step.manifest.unfinished) == (step_number, phases, None)
    assert len(calls(step, kind="module_output", module="")) == 1
    assert [f"no weight changed {problem}" in text for text in problems] == [True] * bool(problem)
