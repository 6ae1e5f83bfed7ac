"""Waivers, baselines and the status `fixed`, with real dumps and real checks."""

import itertools
from datetime import datetime

import pytest
import warm

from probe_core.job import as_job
from probe_core.pipeline import stages, verdict
from probe_core.pipeline.run import READS, open_run

TRAINING = f"""
import sys
sys.path.insert(0, {str(warm.TRAIN.parent)!r})
import standin
import torch
from torch import nn

FLAGS = set(sys.argv[1:])
KERNELS = {{
    "gelu-tanh": lambda native_kernel, x, **_: native_kernel(x, approximate="tanh"),
    "gelu-nan": lambda native_kernel, x, **_: x * torch.nan,
    "gelu-inf": lambda native_kernel, x, **_: native_kernel(x).index_fill(0, torch.tensor(0), -torch.inf),
}}
for flag in FLAGS & set(KERNELS):
    standin.replace("gelu", KERNELS[flag])

@torch.library.custom_op("vendor::scale", mutates_args=())
def scale(x: torch.Tensor) -> torch.Tensor:
    return x * 2

@torch.library.custom_op("vendor::scale_grad", mutates_args=())
def scale_grad(grad: torch.Tensor) -> torch.Tensor:
    is_faulty = "scale-grad" in FLAGS or ("late-scale-grad" in FLAGS and step == 1)
    return grad * (-20 if is_faulty else 2)

scale.register_autograd(lambda ctx, grad: scale_grad(grad))

class Identity(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return -grad if "sign-flip" in FLAGS else grad

class Gate(nn.Module):
    def forward(self, x):
        return Identity.apply(x)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Linear(16, 32), nn.LayerNorm(32, eps=0.01 if "eps" in FLAGS else 1e-5)
        self.act, self.gate, self.head = nn.GELU(), Gate(), nn.Linear(32, 4)

    def forward(self, x):
        x = self.act(self.norm(self.first(x)))
        x = x.nan_to_num(0.0, 0.0, 0.0) if "sanitize" in FLAGS else x
        x = self.head(self.gate(scale(x)))
        x = x + 1 if "offset" in FLAGS else x
        return x.square().mean() + torch.tensor(-1.0 if "negative-root" in FLAGS else 1.0).sqrt()

torch.manual_seed(0)
model = Net()
optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
for step in range(2):
    optimizer.zero_grad()
    model(torch.randn(32, 16)).backward()
    optimizer.step()
"""
LAST_PASS = {"baseline": "last-pass"}
GELU, SCALE_GRAD, LAYER_NORM = "aten.gelu.default", "vendor.scale_grad.default", "aten.native_layer_norm.default"


def create_waivers(op, until="2099-01-01"):
    return [{"op": op, "reason": "under review", "until": until}]


def list_faults(culprits):
    return [(culprit.op, culprit.module) for culprit in culprits]


@pytest.fixture
def run_job(tmp_path, script):
    """Run a job without Prefect. `flags` and `bench_flags` are the arguments of the training script."""
    training, run_numbers = script(TRAINING), itertools.count(1)

    def run(flags="", bench_flags=None, **keys):
        keys = {"steps": [0], "checks": ["replay"], "target": {"command": "python"}, **keys}
        if bench_flags is not None:
            keys["bench"] = {"command": "python"}
        selection = {name: keys[name] for name in ("steps", "modules", "ops", "phases") if name in keys}
        with open_run(as_job({"folder": tmp_path, **keys}), tmp_path / f"run{next(run_numbers)}") as opened:
            for side in opened.sides:
                arguments = (flags if side == "target" else bench_flags).split()
                warm.dump(opened.out / side, training, *arguments, **selection)
            outcomes = {name: stages.CHECKS[name](opened, *map(opened.dump, READS[name])) for name in opened.checks}
            return verdict.file_result(opened, verdict.conclude(opened, outcomes))

    return run


@pytest.mark.parametrize("check", ["replay", "compare"])
@pytest.mark.parametrize("flags", ["gelu-nan", "gelu-inf", "gelu-nan sanitize", "gelu-inf sanitize"])
def test_a_waiver_does_not_cover_nonfinite_results_of_its_kernel(run_job, check, flags):
    bench_flags = " ".join(flags.split()[1:])
    result = run_job(flags, bench_flags, checks=[check], waivers=create_waivers("gelu"))
    assert (result.verdict, list_faults(result.culprits)[0]) == ("fail", (GELU, "act"))
    assert "The waiver for gelu does not apply to NaN or Inf values." in result.notes


def test_a_waiver_does_not_cover_the_nan_of_a_correct_kernel(run_job):
    result = run_job("negative-root", checks=["nonfinite"], waivers=create_waivers("sqrt"))
    assert (result.verdict, list_faults(result.culprits)) == ("fail", [("aten.sqrt.default", "")])


@pytest.mark.parametrize(
    ("flags", "waived_op", "expected"),
    [
        ("gelu-tanh", GELU, []),
        ("gelu-tanh scale-grad", GELU, [(SCALE_GRAD, "")]),
        ("gelu-tanh late-scale-grad", GELU, [(SCALE_GRAD, "")]),
        ("gelu-tanh offset", GELU, [("aten.add.Tensor", "")]),
        ("eps", LAYER_NORM, []),
        ("eps sign-flip", LAYER_NORM, [("aten.neg.default", "gate")]),
    ],
)
def test_a_waiver_does_not_cover_a_second_fault(run_job, flags, waived_op, expected):
    result = run_job(flags, "", checks=["compare", "replay"], steps=[0, 1], waivers=create_waivers(waived_op))
    assert (result.verdict, list_faults(result.culprits)) == ("fail" if expected else "pass", expected)
    assert [culprit.op for culprit in result.waived] == [waived_op]


@pytest.mark.slow
def test_a_whole_job_with_only_the_waived_difference_passes(probe, job_file, script):
    """`test_traps.py` has the same job with a NaN, and with a second fault."""
    command = f"python {script(TRAINING).name}"
    job = job_file(
        target={"command": f"{command} gelu-tanh"},
        bench={"command": command},
        checks=["compare", "replay", "free_benchmark"],
        waivers=create_waivers("aten.gelu"),
    )
    completed = probe("run", job, "--out", "out")
    assert completed.returncode == 0, completed.stdout + completed.stderr
    assert "waived until" in completed.stdout


def test_a_run_with_a_waived_difference_is_no_baseline(run_job):
    keys = {"bench": LAST_PASS, "checks": ["compare", "replay"]}
    assert run_job(**keys).verdict == "pass"
    assert run_job("eps", waivers=create_waivers(LAYER_NORM), **keys).verdict == "pass"
    expired = run_job("eps", waivers=create_waivers(LAYER_NORM, "2020-01-01"), **keys)
    assert (expired.verdict, list_faults(expired.culprits), expired.fixed) == ("fail", [(LAYER_NORM, "norm")], [])
    corrected = run_job(**keys)
    assert (corrected.verdict, list_faults(corrected.fixed)) == ("pass", [(LAYER_NORM, "norm")])


@pytest.mark.slow
def test_a_run_that_skips_the_comparison_does_not_absorb_a_known_difference(run_job):
    run_job(bench=LAST_PASS)
    assert run_job("eps", bench=LAST_PASS, checks=["compare"]).verdict == "fail"
    assert run_job("eps", bench=LAST_PASS, checks=["replay"]).verdict == "pass"
    assert [culprit.status for culprit in run_job("eps", bench=LAST_PASS, checks=["compare"]).culprits] == ["known"]

    restarted = {"bench": LAST_PASS | {"since": datetime.now()}, "checks": ["compare"]}
    assert run_job("eps", **restarted).fixed == []
    assert run_job("eps", **restarted).checks["compare"].verdict == "pass"


def test_a_corrected_kernel_replaces_a_first_baseline_that_had_the_waived_fault(run_job):
    keys = {"bench": LAST_PASS, "checks": ["compare", "replay"]}
    assert run_job("gelu-tanh", waivers=create_waivers(GELU), **keys).verdict == "pass"
    assert run_job(waivers=create_waivers(GELU), **keys).checks["compare"].verdict == "pass"
    result = run_job(**keys)
    assert (result.verdict, list_faults(result.fixed)) == ("pass", [(GELU, "act")])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "checks", "other_checks"),
    [
        ("gelu-tanh", ["replay"], ["nonfinite"]),
        ("negative-root", ["nonfinite"], None),
        ("eps", ["compare"], ["replay"]),
        ("offset", ["compare"], ["replay"]),
    ],
)
def test_a_narrower_run_does_not_fix_a_culprit(run_job, flags, checks, other_checks):
    (culprit,) = run_job(flags, "", checks=checks).culprits
    narrowings = [{"steps": [1]}, {"modules": ["first"]}, {"ops": ["addmm"]}, {"phases": ["backward"]}]
    for narrowing in narrowings + ([{"checks": other_checks}] if other_checks else []):
        result = run_job("", "", **{"checks": checks, **narrowing})
        assert (result.verdict, result.fixed) == ("pass", []), narrowing
    assert list_faults(run_job("", "", checks=checks).fixed) == list_faults([culprit])
