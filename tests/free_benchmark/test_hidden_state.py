"""An operator runs again only if that cannot change the training."""

import itertools
import math
import random

import pytest
import torch
import torch.nn.functional as F
import warm
from free_benchmark.running import benchmark
from programs import program

from probe_core.capture.plan import Plan
from probe_core.capture.pytorch.ops import describe_op
from probe_core.fix.file import Fix
from probe_core.free_benchmark.purity import is_pure

TRAINING = """
import itertools
counter, cache, generator, step_count = itertools.count(1), [], torch.Generator().manual_seed(1), torch.zeros(())

def kernel(x: torch.Tensor) -> torch.Tensor:
    {body}

if {use_custom_op}:
    torch.library.custom_op("vendor::scale", kernel, mutates_args=())
else:
    library = torch.library.Library("vendor", "DEF")
    library.impl(library.define("scale(Tensor x) -> Tensor"), kernel, "CPU")

Net.run = lambda self, block, x: block(x + torch.ops.vendor.scale(x.detach().bfloat16()))
train(Net())
print(next(counter), len(cache), torch.rand(1, generator=generator).item(), step_count, torch.rand(1).item())
"""
STATEFUL_BODIES = {
    "counter": "return x / next(counter)",
    "cache": "cache.append(x.clone()); return sum(cache)",
    "generator": "return x * torch.rand(x.shape, generator=generator).to(x)",
    "tensor": "return x / step_count.add_(1)",
}
FAULTY_IN_BFLOAT16 = "F.silu(x) * (2 if x.dtype == torch.bfloat16 else 1)"


def write_training(directory, body, use_custom_op=True):
    return program(directory, TRAINING.format(body=body, use_custom_op=use_custom_op))


@pytest.mark.parametrize("state", STATEFUL_BODIES)
def test_stateful_operator_runs_once_and_counts_as_unchecked(state, tmp_path):
    script = write_training(tmp_path, STATEFUL_BODIES[state], use_custom_op=state in ("counter", "tensor"))
    found = benchmark(script)
    assert (found.printed, found.named) == (warm.run(script), [])
    ((reason, call_count),) = found.outcome.reasons.items()
    assert call_count == 2 and "--repeatable-op vendor.scale" in reason


@pytest.mark.parametrize("use_custom_op", [True, False])
def test_fault_in_a_pure_python_kernel_is_found(use_custom_op, tmp_path):
    script = write_training(tmp_path, f"return {FAULTY_IN_BFLOAT16}", use_custom_op)
    assert benchmark(script).named == ["vendor.scale.default"]


def test_repeatable_ops_allows_an_operator_that_is_not_provably_pure(tmp_path):
    script = write_training(tmp_path, f"import math; return {FAULTY_IN_BFLOAT16}")
    assert benchmark(script).named == []
    assert benchmark(script, repeatable_ops=["vendor.*"]).named == ["vendor.scale.default"]


@pytest.mark.parametrize("body", [STATEFUL_BODIES["counter"], "return x * torch.rand(x.shape).to(x)"])
def test_fix_advances_state_once_for_each_call(body, tmp_path):
    script = write_training(tmp_path, body)
    fixed = warm.run(script, plan=Plan(rewriters=Fix(ops=["scale"]).rewriters()))
    assert fixed.splitlines()[-1] == warm.run(script).splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        ("str hcom", "collective"),
        ("str group_ep", "collective"),
        ("str? group_name", "collective"),
        ("int group", "compute"),
        ("Tensor group_list", "compute"),
    ],
)
def test_operator_that_takes_a_communicator_is_a_collective(arguments, kind):
    name = f"fused_{arguments.split()[1]}"
    library = torch.library.Library("communicator_test", "FRAGMENT")
    library.define(f"{name}(Tensor x, {arguments}) -> Tensor")
    assert describe_op(getattr(torch.ops.communicator_test, name).default).kind == kind


ENABLED_FAULTS, SCALE, CALLS, COUNTER = {"fault"}, 2.0, {"count": 0}, itertools.count()


def scale_tensor(x, factor=SCALE):
    parts = [F.gelu(part) * math.sqrt(factor) for part in torch.ops.aten.split.Tensor(x, 2)]
    return torch.cat(parts).to(torch.float32) if "fault" in ENABLED_FAULTS else torch.linalg.norm(x)


def increment_global(x):
    global SCALE
    SCALE += 1


def increment_item(x):
    CALLS["count"] += 1


def append_to_default(x, history=[]):  # noqa: B006
    history.append(x)


def append_to_attribute(x):
    append_to_attribute.history.append(x)


def make_closure_counter():
    count = 0

    def increment(x):
        nonlocal count
        count += 1

    return increment


def test_purity():
    assert is_pure(scale_tensor) and is_pure(lambda x: scale_tensor(x) + 1) and is_pure(torch.tanh)
    stateful_kernels = [
        *(increment_global, increment_item, append_to_default, append_to_attribute, make_closure_counter()),
        lambda x: increment_item(x),
        lambda x: [next(COUNTER) for _ in x],
        lambda x: x * random.random(),
        lambda x: torch.distributed.all_reduce(x),
        lambda x: torch.ops.c10d.barrier(x),
        lambda x: torch.manual_seed(0),
        lambda x: print(x),
        torch.nn.BatchNorm1d(2).forward,
    ]
    assert [kernel for kernel in stateful_kernels if is_pure(kernel)] == []
