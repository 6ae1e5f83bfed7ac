"""The free benchmark: is each kernel stable? It runs on the device itself, and needs no reference."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Sequence
    from pathlib import Path

    from probe_core.findings import Outcome
    from probe_core.folders import StrPath
    from probe_core.report.result import Result


def free_benchmark(command: str | Sequence[StrPath], out: StrPath, **options: Any) -> Result:
    """Run a training command to its end, and each of its operator calls again on perturbed inputs.

    `options` are those of `probe free-benchmark`: perturbations, handler, steps, ranks, modules, ops and phases.
    """
    from probe_core.capture.launch import Command
    from probe_core.free_benchmark.check import CommandOptions, check
    from probe_core.isolation.launcher import Protection
    from probe_core.report.publish import run_check
    from probe_core.settings import validate

    training, checked = Command.of(command), validate(CommandOptions, options)

    def run_protected(directory: Path) -> Outcome:
        protected = training.with_protection(Protection(directory, "free_benchmark"))
        return check(protected, directory, checked, checked.plan(), None)

    return run_check("free_benchmark", out, run_protected)
