"""The accelerator path, on a fake `npu`. Nothing here has run on real hardware."""

import pytest
import torch
import warm
from programs import calls, named, program

from probe_core.capture.dumping import SAME_DRAWS

pytestmark = pytest.mark.skipif(not hasattr(torch._C, "_acc"), reason="fake_npu needs torch's Python back end API")

ON_DEVICE = """
import fake_npu
batch = lambda: torch.randn(12, 16).to(sys.argv[1])
"""


def test_a_run_on_the_device_is_unchanged_and_agrees_with_the_cpu(tmp_path):
    script = program(tmp_path, ON_DEVICE + "train(Net().to(sys.argv[1]))")
    assert warm.dump(tmp_path / "npu", script, "npu", steps="0,1") == warm.run(script, "npu")
    warm.dump(tmp_path / "cpu", script, "cpu", steps="0,1")
    step, _ = warm.steps(tmp_path / "npu")
    backward = calls(step, "gelu_backward")
    assert [(call.module, call.tensors[0].layout.device) for call in backward] == [
        ("blocks.1", "npu:0"),
        ("blocks.0", "npu:0"),
    ]
    assert step.manifest.environment["npu.conv.allow_hf32"] is True
    assert warm.replay(tmp_path / "npu", tmp_path / "replay").verdict == "pass"
    assert warm.compare(tmp_path / "npu", tmp_path / "cpu", tmp_path / "compare").verdict == "pass"


def test_statistics_leave_the_device_only_when_the_step_ends(tmp_path):
    body = """
model = Net().to(sys.argv[1])
optimizer = torch.optim.SGD(model.parameters(), 0.1)
torch.tensor([1e30, -2e30, float("nan"), float("inf")]).to(sys.argv[1]).neg()
model(batch()).square().mean().backward()
before = len(fake_npu.copies_to_host)
optimizer.step()
print(before, len(fake_npu.copies_to_host))
"""
    script = program(tmp_path, ON_DEVICE + body)
    assert (
        warm.dump(tmp_path / "npu", script, "npu", task="statistics") == "0 3\n"
    )  # the weights' checksums, the loss, the statistics
    warm.dump(tmp_path / "cpu", script, "cpu", task="statistics")
    (device,), (host,) = warm.steps(tmp_path / "npu"), warm.steps(tmp_path / "cpu")
    for op in ("aten.neg", "gelu_backward"):
        ours, theirs = (calls(step, op)[0].results[0].value.statistics for step in (device, host))
        assert ours == pytest.approx(theirs, rel=1e-4)


@pytest.mark.parametrize(("allowed", "culprits"), [(False, [("aten.mm.default", "head")]), (True, [])])
def test_hf32_is_a_fault_only_if_the_run_did_not_ask_for_it(tmp_path, allowed, culprits):
    body = f"""
sys.path.insert(0, {str(warm.TRAIN.parent)!r})
import faults, standin
standin.replace("mm", faults.mm_keeps_ten_bits)
torch.npu.matmul.allow_hf32 = {allowed}
train(Net().to("npu"))
"""
    warm.dump(tmp_path / "dump", program(tmp_path, ON_DEVICE + body), "npu")
    assert named(warm.replay(tmp_path / "dump", tmp_path / "out")) == culprits


VENDOR = """
error = float(sys.argv[2])
def rms_norm(x, gamma, epsilon=1e-6):
    return F.rms_norm(x, gamma.shape, gamma, epsilon) * error, (x.square().mean(-1, keepdim=True) + epsilon).rsqrt()
def rotary(x, r1, r2, rotary_mode="half"):
    pairs = x.unflatten(-1, (-1, 2)) if rotary_mode == "interleave" else torch.stack(x.chunk(2, -1), -1)
    turned = torch.view_as_real(torch.view_as_complex(pairs) * 1j)
    return (r1 * x + r2 * (turned.flatten(-2) if rotary_mode == "interleave" else turned.mT.flatten(-2))) * error
def swiglu(x, dim=-1):
    return F.glu(x.roll(8, dim), dim) * x[:, :8] * error
fake_npu.define("npu_rms_norm(Tensor self, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor)", rms_norm)
fake_npu.define("npu_swiglu(Tensor self, int dim=-1) -> Tensor", swiglu)
fake_npu.define("npu_rotary_mul(Tensor self, Tensor r1, Tensor r2, str rotary_mode='half') -> Tensor", rotary)
fake_npu.define("npu_mish(Tensor self) -> Tensor", lambda x: F.mish(x) * error)
"""


@pytest.mark.parametrize("error", [1.0, 1.001])
def test_the_references_for_torch_npu(tmp_path, error):
    body = """
class Fused(nn.Module):
    def forward(self, x):
        ops = torch.ops.npu
        turned = [ops.npu_rotary_mul(x, x.cos(), x.sin(), mode) for mode in ("half", "interleave")]
        return ops.npu_rms_norm(x, x[0]), ops.npu_swiglu(x), turned
Fused()(batch())
"""
    warm.dump(tmp_path / "dump", program(tmp_path, ON_DEVICE + VENDOR + body), "npu", error)
    result = warm.replay(tmp_path / "dump", tmp_path / "out")
    faulty = ["npu_rotary_mul", "npu_rms_norm", "npu_swiglu"] if error != 1 else []
    assert [culprit.op for culprit in result.culprits] == [f"npu.{op}.default" for op in faulty]
    assert result.checks["replay"].unchecked == 0


def test_a_vendor_operator_with_no_twin_is_pinned_on_its_module_or_judged_by_a_users_reference(tmp_path, script):
    body = """
Block.forward = lambda self, x: self.down(self.act(self.up(x)))
class Mish(nn.Module):
    def forward(self, x):
        return torch.ops.npu.npu_mish(x) if x.device.type == "npu" else x * F.softplus(x).tanh()
model = Net()
for block in model.blocks:
    block.act = Mish()
with torch.no_grad():
    model.to(sys.argv[1])(batch())
"""
    source = program(tmp_path, ON_DEVICE + VENDOR + body)
    for name, arguments in {"bench": ("cpu", 1), "sound": ("npu", 1), "faulty": ("npu", 1.01)}.items():
        warm.dump(tmp_path / name, source, *arguments)
    assert warm.compare(tmp_path / "sound", tmp_path / "bench", tmp_path / "out").verdict == "pass"
    (culprit,) = warm.compare(tmp_path / "faulty", tmp_path / "bench", tmp_path / "out").culprits
    assert culprit.module == "blocks.0.act" and "npu_mish" in culprit.why
    references = script(
        "import probe_core, torch\nprobe_core.reference('npu::npu_mish')(lambda x: torch.nn.functional.mish(x))"
    )
    result = warm.replay(tmp_path / "faulty", tmp_path / "out", references=[references])
    assert named(result) == [("npu.npu_mish.default", "blocks.0.act")]


def test_fused_dropout_on_the_device_draws_the_cpus_masks(tmp_path):
    body = """
drop = (lambda x: torch.native_dropout(x, 0.3, True)[0]) if sys.argv[1] == "npu" else nn.Dropout(0.3)
Block.forward = lambda self, x: self.down(F.dropout(self.up(x), 0.3) if x.is_cpu else drop(self.up(x)))
torch.manual_seed = None
with torch.device(sys.argv[1]):
    train(Net())
"""
    script = program(tmp_path, ON_DEVICE + body)
    for device in ("npu", "cpu"):
        warm.dump(tmp_path / device, script, device, steps="0,1", rewriters=[SAME_DRAWS])
    assert calls(warm.steps(tmp_path / "npu")[0], "native_dropout_backward")
    assert warm.compare(tmp_path / "npu", tmp_path / "cpu", tmp_path / "out").verdict == "pass"


def test_a_weight_update_on_the_device_is_detected(tmp_path):
    body = """
model = Net()
model.head.weight.data[0] = -0.0
optimizer = torch.optim.SGD(model.to("npu").parameters(), 0.0)
for learning_rate in (0.0, 1e-7):
    optimizer.param_groups[0]["lr"] = learning_rate
    model(batch()).square().mean().backward()
    optimizer.step()
"""
    warm.dump(tmp_path / "dump", program(tmp_path, ON_DEVICE + body), "npu", steps="0,1", task="statistics")
    summaries = [step.manifest.summary for step in warm.steps(tmp_path / "dump")]
    assert [(summary.weights_changed, summary.loss > 0) for summary in summaries] == [(False, True), (True, True)]
