"""PyTorch computes the same bits under the probe's dispatch mode as without one, and each kernel is still recorded."""

import pytest
import torch
import torch.nn.functional as F
import warm
from programs import calls, named, program
from torch.utils.checkpoint import checkpoint

from probe_core.capture.pytorch.mode import Mode

library = torch.library.Library("formulas_test", "DEF")
library.impl(library.define("square(Tensor x) -> Tensor"), lambda x: x @ x.T, "CPU")


def in_context(create_context, function):
    def run(x):
        with create_context():
            return function(x.detach())

    return run


def with_autocast(function):
    return in_context(lambda: torch.autocast("cpu"), function)


def with_zero(x):
    return x * (torch.arange(x.numel()).view(x.shape) != 3)


def second_derivative(x):
    return torch.autograd.grad(x.prod(1).sum(), x, create_graph=True)[0]


FUNCTIONS = {
    "prod": lambda x: x.prod(1),
    "prod_all": lambda x: x[0].prod(),
    "prod_with_zero": lambda x: with_zero(x).prod(0),
    "prod_second_derivative": second_derivative,
    "prod_checkpointed": lambda x: checkpoint(lambda x: x.sin().prod(1), x, use_reentrant=False),
    "prod_reentrant": lambda x: checkpoint(lambda x: x.sin().prod(1), x, use_reentrant=True),
    "cumprod": lambda x: x.cumprod(1),
    "cumprod_with_zero": lambda x: with_zero(x).cumprod(1),
    "masked_fill": lambda x: x.masked_fill(x > 1, x[0, 0]),
    "masked_fill_in_place": lambda x: x.clone().masked_fill_(x > 1, x[0, 0]),
    "max": lambda x: torch.stack([x.max(), -x.max(), x.min(), x.median()]),
    "det": lambda x: x[:8, :8].det(),
    "broadcast_matmul": lambda x: x.view(8, 4, 64).mT.contiguous().mT @ x.detach().T[None],
    "svdvals": lambda x: torch.linalg.svdvals(x.detach()),
    "eigvalsh": lambda x: torch.linalg.eigvalsh(x.detach()[:, :32]),
    "spectral_norm_inference": in_context(torch.inference_mode, lambda x: torch.linalg.matrix_norm(x, "nuc")),
    "complex_pinv": lambda x: torch.view_as_real(torch.linalg.pinv(torch.complex(x, x.flip(0))).resolve_conj()),
    "bilinear_autocast": with_autocast(lambda x: F.bilinear(x[:, :4], x[:, :8], x.view(-1, 4, 8))),
    "pinv_autocast": with_autocast(lambda x: torch.linalg.pinv(x).float() + x.pinverse()),
    "custom_op_autocast": with_autocast(torch.ops.formulas_test.square),
}


def compute_bytes(name, mode_count):
    """The result and the gradient of `FUNCTIONS[name]`, under `mode_count` of the probe's modes."""
    torch.manual_seed(0)
    x = (1 + torch.randn(32, 64) / 4).requires_grad_()
    modes = [Mode(lambda op, args, kwargs: op(*args, **kwargs)) for _ in range(mode_count)]
    for mode in modes:
        mode.switch(True)
    tensors = [result := FUNCTIONS[name](x)]
    if result.requires_grad:
        result.backward(torch.randn(result.shape))
        tensors.append(x.grad)
    assert all(mode.on_this_thread for mode in modes)
    for mode in modes:
        mode.switch(False)
    return [(tensor.dtype, tensor.detach().float().numpy().tobytes()) for tensor in tensors]


def find_changed_functions(mode_count):
    return [name for name in FUNCTIONS if compute_bytes(name, 0) != compute_bytes(name, mode_count)]


@pytest.mark.parametrize("mode_count", [1, 2])
def test_results_and_gradients_are_bit_identical(mode_count):
    assert warm.call(find_changed_functions, mode_count) == []


TRAINING = """
from torch.utils.checkpoint import checkpoint
Block.forward = lambda self, x: x + self.down(self.up(x).cos().cumprod(1)) * F.dropout(x, 0.1).cos().prod(1, True)
Net.run = lambda self, block, x: checkpoint(block, x, use_reentrant=False)
"""


def test_kernels_of_a_gradient_formula_are_recorded(tmp_path):
    script = program(tmp_path, TRAINING + "train(Net())")
    assert warm.dump(tmp_path / "dump", script) == warm.run(script)
    (step,) = warm.steps(tmp_path / "dump")
    assert [call.module for call in calls(step, "aten.div", phase="backward", node="ProdBackward1")] == ["blocks.1"]
    assert len(calls(step, "aten.div", phase="backward", node="CumprodBackward0")) == 2
    assert len(calls(step, "aten.prod", phase="recompute")) == 2
    assert warm.replay(tmp_path / "dump", tmp_path / "replay").verdict == "pass"


def test_fault_in_a_gradient_formula_is_found(tmp_path):
    fault = f"""
sys.path.insert(0, {str(warm.TRAIN.parent)!r})
from standin import replace
get_factor = lambda divisor: 1.1 if getattr(divisor, "shape", 0) == (12, 16) else 1
replace("div.Tensor", lambda stock, a, b: stock(a, torch.as_tensor(b)) * get_factor(b))
"""
    warm.dump(tmp_path / "dump", program(tmp_path, fault + TRAINING + "train(Net())"))
    assert named(warm.replay(tmp_path / "dump", tmp_path / "replay")) == [("aten.div.Tensor", "blocks.1")]


def test_error_in_a_gradient_formula_leaves_the_mode_active(tmp_path):
    body = """
        def run(self, block, x):
            product = (operand := torch.ones(3, requires_grad=True) * 2).prod()
            operand.add_(1)
            try:
                product.backward()
            except RuntimeError as error:
                print("inplace" in str(error))
            return block(x)

        Net.run = run
        train(Net())
    """
    script = program(tmp_path, body)
    assert warm.dump(tmp_path / "dump", script) == warm.run(script)
    assert len(calls(warm.steps(tmp_path / "dump")[0], "aten.gelu.default")) == 2


@pytest.mark.slow
def test_formulas_under_tracers_and_other_modes(tmp_path):
    body = """
        from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
        from torch.utils.flop_counter import FlopCounterMode

        def function(x):
            return (x.view(3, 4, 16) @ torch.eye(16)[None]).view(12, 16).cos().prod(1, True) + x.max()

        compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
        selective = lambda: create_selective_checkpoint_contexts([torch.ops.aten.prod.dim_int])

        def run(self, block, x):
            x = block(x)
            with FlopCounterMode(display=False):
                counted = function(x)
            checkpointed = checkpoint(function, x, use_reentrant=False, context_fn=selective)
            transformed = torch.func.grad(lambda x: function(x).sum())(x.detach())
            return x + compiled(x) + counted + checkpointed + transformed

        Net.run = run
        train(Net())
    """
    script = program(tmp_path, body)
    assert warm.dump(tmp_path / "dump", script) == warm.run(script)
    assert warm.replay(tmp_path / "dump", tmp_path / "replay").verdict == "pass"


def is_masked_fill_on_a_view_identical():
    FUNCTIONS["view"] = lambda x: x.clone()[1:].masked_fill_(x[1:] > 1, x[0, 0])
    return compute_bytes("view", 0) == compute_bytes("view", 1)


@pytest.mark.xfail(strict=True, reason="CopySlices calls the node of an in-place call on a view without its hooks")
def test_gradient_of_the_value_of_masked_fill_on_a_view():
    assert warm.call(is_masked_fill_on_a_view_identical)
