"""Sharded models, tensor subclasses and higher-order operators train bit-identically while they are watched."""

import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import warm
from free_benchmark.running import benchmark
from programs import calls, named, program

from probe_core.capture.dumping import SAME_DRAWS, DumpOptions
from probe_core.free_benchmark.check import CommandOptions, attached, gather

PROCESS_GROUP = """
import os, tempfile
from torch import distributed
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
if sys.argv[1:]:
    distributed.init_process_group("gloo", f"file://{sys.argv[1]}", rank=int(sys.argv[2]), world_size=2)
else:
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
mesh = distributed.init_device_mesh("cpu", (distributed.get_world_size(),))
model = Net()

def show(model):
    print([getattr(p, "_local_tensor", p).flatten().tolist() for p in model.parameters()])
    distributed.barrier()
"""
LAYOUTS = {
    "fsdp2": """
        for module in (*model.blocks, model):
            fully_shard(module, mesh=mesh)
        train(model)
    """,
    "fsdp1": """
        wrap_blocks = torch.distributed.fsdp.wrap.ModuleWrapPolicy([Block])
        cpu = torch.device("cpu")
        train(FullyShardedDataParallel(model, auto_wrap_policy=wrap_blocks, device_id=cpu, use_orig_params=True))
    """,
    "tensor_parallel": """
        for block in model.blocks:
            parallelize_module(block, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
        train(model)
    """,
}
SUBCLASSES = {
    "wrapper": """
        from torch.testing._internal.two_tensor import TwoTensor

        model = Net()
        for module in model.modules():
            for name, weight in list(module.named_parameters(recurse=False)):
                setattr(module, name, nn.Parameter(TwoTensor(weight.detach(), weight.detach() * 2)))
        show = lambda model: print([(p.a.tolist(), p.b.tolist()) for p in model.parameters()])
        train(model)
    """,
    "torch_function": """
        seen = []

        class Counted(torch.Tensor):
            @classmethod
            def __torch_function__(cls, func, types, args=(), kwargs=None):
                if isinstance(func, torch._ops.OpOverload):
                    seen.append(func)
                return super().__torch_function__(func, types, args, kwargs)

        batch = lambda: torch.randn(12, 16).as_subclass(Counted)
        train(Net())
        print(seen)
    """,
    "jagged": """
        def forward(self, x):
            nested = torch.nested.nested_tensor_from_jagged(x, torch.tensor([0, 5, 12]))
            return self.head(self.blocks[0](nested)).values()

        Net.forward = forward
        train(Net())
    """,
    "fake": """
        from torch._subclasses import FakeTensorMode

        def run(self, block, x):
            with FakeTensorMode() as mode:
                fake = torch.zeros_like(mode.from_tensor(x))
            return block(x) * (fake @ fake.T).shape[0]

        Net.run = run
        train(Net())
    """,
}
PROGRAMS = {name: PROCESS_GROUP + textwrap.dedent(body) for name, body in LAYOUTS.items()} | SUBCLASSES


@pytest.fixture(autouse=True)
def skip_unsupported_layout(request):
    if "fsdp2" in request.node.name and not hasattr(torch.cpu.Stream, "record_event"):
        pytest.skip("FSDP2 does not run on the CPU in this PyTorch")


@pytest.mark.parametrize("name", PROGRAMS)
def test_dump_is_bit_identical_and_replays_clean(name, tmp_path):
    script = program(tmp_path, PROGRAMS[name])
    assert warm.dump(tmp_path / "dump", script) == warm.run(script) != ""
    (step,) = warm.steps(tmp_path / "dump")
    assert calls(step, "aten.gelu.default", module="blocks.0") and calls(step, "addcdiv", phase="optimizer")
    result = warm.replay(tmp_path / "dump", tmp_path / "replay")
    assert (result.verdict, result.culprits) == ("pass", [])


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_other_watchers_are_bit_identical(name, tmp_path):
    script = program(tmp_path, PROGRAMS[name])
    expected = warm.run(script)
    assert warm.dump(tmp_path / "statistics", script, task="statistics", rewriters=[SAME_DRAWS]) == expected
    assert warm.dump(tmp_path / "modules", script, level="modules") == expected
    assert [step.manifest.unfinished for out in ("statistics", "modules") for step in warm.steps(tmp_path / out)] == [
        None,
        None,
    ]
    found = benchmark(script)
    assert (found.printed, found.outcome.verdict) == (expected, "pass")


def run_two_ranks(script, store_path, plan=None):
    warm.call(int)  # starts the fork server before the threads need it
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda rank: warm.run(script, store_path, rank, plan=plan), range(2)))


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYOUTS)
def test_two_ranks_are_bit_identical(name, tmp_path):
    script = program(tmp_path, PROGRAMS[name])
    expected = run_two_ranks(script, tmp_path / "unwatched")
    assert expected[0] != expected[1]
    (journal_directory := tmp_path / "journals").mkdir()
    plans = {
        "tensor": DumpOptions().plan(tmp_path / "tensor"),
        "statistics": DumpOptions(task="statistics").plan(tmp_path / "statistics"),
        "modules": DumpOptions(level="modules").plan(tmp_path / "modules"),
        "free_benchmark": attached(CommandOptions().plan(), CommandOptions(), journal_directory),
    }
    plans["statistics"].rewriters.append(SAME_DRAWS)
    for watcher, plan in plans.items():
        assert run_two_ranks(script, tmp_path / f"{watcher}.store", plan) == expected, watcher
    assert warm.replay(tmp_path / "tensor", tmp_path / "replay").verdict == "pass"
    assert gather(journal_directory, tmp_path).verdict == "pass"


# Each fault applies to one shape: that of the gradient of the loss, or of the weight of `head` or its shard.
FAULTS = {
    "backward": (
        "replace('mm', lambda stock, a, b: stock(a, b) * (1.1 if a.shape == (12, 4) else 1))",
        "aten.mm.default",
    ),
    "optimizer": (
        "replace('sqrt', lambda stock, x: stock(x) * (1.1 if x.dim() == 2 and len(x) <= 4 else 1))",
        "aten.sqrt.default",
    ),
}


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(torch.library, "get_kernel"), reason="planting a fault needs torch.library.get_kernel")
@pytest.mark.parametrize("phase", FAULTS)
def test_fault_under_fsdp2_is_attributed_to_its_module(phase, tmp_path):
    fault, op = FAULTS[phase]
    setup = f"sys.path.insert(0, {str(warm.TRAIN.parent)!r})\nfrom standin import replace\n{fault}\n"
    run_two_ranks(program(tmp_path, setup + PROGRAMS["fsdp2"]), tmp_path / "store", DumpOptions().plan(tmp_path / "d"))
    result = warm.replay(tmp_path / "d", tmp_path / "replay")
    assert (named(result), result.culprits[0].phase) == ([(op, "head")], phase)


HIGHER_ORDER_OPERATORS = {
    "flex_attention": """
        from torch.nn.attention.flex_attention import flex_attention

        def run(self, block, x):
            heads = x.detach()[None, None]
            return block(x + flex_attention(heads, heads, heads, lambda score, b, h, q, k: score + (q - k))[0, 0])
    """,
    "cond": """
        def run(self, block, x):
            return block(torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,)))
    """,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", HIGHER_ORDER_OPERATORS)
def test_higher_order_operator_runs_and_is_reported_as_unchecked(name, tmp_path):
    script = program(tmp_path, textwrap.dedent(HIGHER_ORDER_OPERATORS[name]) + "Net.run = run\ntrain(Net())")
    assert warm.dump(tmp_path / "dump", script) == warm.run(script)
    result = warm.replay(tmp_path / "dump", tmp_path / "replay")
    assert result.verdict == "pass"
    assert f"Calls inside these higher-order operators were not recorded or checked: {name}." in result.notes
