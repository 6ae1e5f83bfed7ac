"""A pattern that matches no call is reported with the nearest name."""

import subprocess
import sys

import pytest
import warm
from free_benchmark.running import benchmark
from programs import program

TRAINING = "Net.run = lambda self, block, x: block(x).softmax(-1)\ntrain(Net(), steps={step_count})"
SOFTMAX_NOTE = "The ops pattern 'softmax' matches no call in step 0; did you mean '_softmax'?"


@pytest.fixture
def training(tmp_path):
    return program(tmp_path, TRAINING.format(step_count=1))


@pytest.mark.parametrize(
    ("options", "expected_note"),
    [
        ({"ops": ["mm", "softmax"]}, SOFTMAX_NOTE),
        ({"ops": ["qqq"]}, "The ops pattern 'qqq' matches no call in step 0."),
        ({"modules": ["block.1"]}, "The modules pattern 'block.1' matches no call in step 0; did you mean 'blocks.1'?"),
        ({"first": "head:admm"}, "The first pattern 'head:admm' matches no call in step 0; did you mean 'head:addmm'?"),
        ({"last": "heads"}, "The last pattern 'heads' matches no call in step 0; did you mean 'head'?"),
        ({"tensors_for": ["GELU"]}, "The tensors_for pattern 'GELU' matches no call in step 0; did you mean 'gelu'?"),
        (
            {"modules": ["head"], "ops": ["addmm", "gelu"]},
            "The ops pattern 'gelu' matches no call of the selected modules in step 0.",
        ),
    ],
)
def test_dump_notes_an_unmatched_pattern(training, tmp_path, options, expected_note):
    warm.dump(tmp_path / "dump", training, **options)
    assert warm.steps(tmp_path / "dump")[0].manifest.notes == [expected_note]


def test_matched_patterns_have_no_note(training, tmp_path):
    options = {"modules": ["blocks.*"], "ops": ["aten::mm", "gelu*"], "first": "LayerNorm", "last": "head:addmm"}
    warm.dump(tmp_path / "dump", training, tensors_for=["blocks.0"], **options)
    assert warm.steps(tmp_path / "dump")[0].manifest.notes == []


def test_checks_report_an_unmatched_pattern(training, tmp_path):
    dump, ops = tmp_path / "dump", ["mm", "softmax"]
    warm.dump(dump, training, ops=ops)
    assert warm.replay(dump, tmp_path / "replay").notes == [SOFTMAX_NOTE]
    assert warm.compare(dump, dump, tmp_path / "compare").notes == [SOFTMAX_NOTE]
    assert benchmark(training, ops=ops).outcome.notes == [SOFTMAX_NOTE]


@pytest.mark.slow
def test_dump_command_prints_an_unmatched_pattern(training, probe):
    assert SOFTMAX_NOTE in probe("dump", "--out", "dump", "--op", "softmax", "--", "python", training).stderr


@pytest.mark.slow
@pytest.mark.parametrize(("step_count", "scope"), [(1, "this process"), (12, "the first 10 steps")])
def test_apply_fix_reports_each_unmatched_pattern_once(tmp_path, step_count, scope):
    (tmp_path / "fix.json").write_text('{"ops": ["addmm", " mm ", "MM", "softmax"]}')
    body = f"import probe_core; probe_core.apply_fix({str(tmp_path)!r})\n" + TRAINING.format(step_count=step_count)
    stderr = subprocess.run([sys.executable, program(tmp_path, body)], capture_output=True, text=True).stderr
    assert [line for line in stderr.splitlines() if line.startswith("probe:")] == [
        f"probe: apply_fix: The ops pattern {pattern!r} matches no call in {scope}; did you mean {nearest!r}?"
        for pattern, nearest in ((" mm ", "mm"), ("MM", "mm"), ("softmax", "_softmax"))
    ]
