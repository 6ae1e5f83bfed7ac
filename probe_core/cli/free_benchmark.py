"""Commands that need no dump: the free benchmark, and the search for a fix."""

from pathlib import Path
from typing import Annotated

import typer

from probe_core.cli.common import Modules, Ops, Out, Phases, Ranks, Steps, Training, app, finish, given
from probe_core.fix import fix
from probe_core.free_benchmark import free_benchmark

Perturbations = Annotated[
    list[str] | None,
    typer.Option(
        "--perturbation",
        metavar="NAME",
        help="improve_precision, add_noise, bit_noise, change_value, no_change or to_cpu; may be repeated. "
        "Default: improve_precision and no_change.",
    ),
]
RepeatableOps = Annotated[
    list[str] | None,
    typer.Option(
        "--repeatable-op", metavar="PATTERN", help="A custom operator with no hidden state, which may run again."
    ),
]
Handler = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="check (the default) changes nothing; fix continues with the better result."),
]


@app.command("free-benchmark", context_settings={"allow_interspersed_args": False})
def free_benchmark_command(
    command: Training,
    out: Out,
    perturbations: Perturbations = None,
    handler: Handler = None,
    repeatable_ops: RepeatableOps = None,
    steps: Steps = None,
    ranks: Ranks = None,
    modules: Modules = None,
    ops: Ops = None,
    phases: Phases = None,
) -> None:
    """Run each operator call again on perturbed inputs, on the device itself. Needs no bench."""
    narrowing = given(steps=steps, ranks=ranks, modules=modules, ops=ops, phases=phases)
    options = given(perturbations=perturbations, handler=handler, repeatable_ops=repeatable_ops)
    finish(free_benchmark(command, out, **options, **narrowing), out)


@app.command("fix")
def fix_command(
    job: Annotated[Path, typer.Argument(metavar="JOB.yaml", help="A job with a bench.")],
    out: Out,
    by: Annotated[str, typer.Option(metavar="UNIT", help="Search among ops, or among modules.")] = "ops",
) -> None:
    """Find the fewest operators or modules that must run in float32, or on the CPU, to match the bench.

    Exits with 0 if it finds them or none is needed, and with 1 if no set helps.
    """
    from probe_core.fix.file import FILE
    from probe_core.report.terminal import STYLES, line

    found = fix(job, out, by=by)
    line(found.status.replace("_", " ").upper(), STYLES["fail" if found.exit_status else "pass"])
    line(f"  {found.why}")
    if found.status == "found":
        line("\nTo apply it, add this line to the training:")
        line(f"  import probe_core; probe_core.apply_fix({str(out.resolve() / FILE)!r})")
    raise typer.Exit(found.exit_status)
