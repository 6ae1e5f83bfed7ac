"""Commands that make and inspect dumps."""

from typing import Annotated

import typer

import probe_core
from probe_core.cli.common import Modules, Ops, Out, Phases, Ranks, Steps, Training, app, given


def _option(metavar: str, text: str) -> typer.models.OptionInfo:
    return typer.Option(metavar=metavar, help=text)  # type: ignore[no-any-return]


@app.command(context_settings={"allow_interspersed_args": False})
def dump(
    command: Training,
    out: Out,
    task: Annotated[str | None, _option("TASK", "tensor (the default), statistics or checksum.")] = None,
    steps: Steps = None,
    ranks: Ranks = None,
    modules: Modules = None,
    ops: Ops = None,
    phases: Phases = None,
    first: Annotated[str | None, _option("PATTERN", "Start at this call: MODULE, OP or MODULE:OP.")] = None,
    last: Annotated[str | None, _option("PATTERN", "Stop after this call.")] = None,
    only: Annotated[str | None, _option("SIDE", "Values of inputs only, or of outputs only.")] = None,
    level: Annotated[str | None, _option("LEVEL", "all (the default), modules, or structure (no values).")] = None,
    tokens: Annotated[str | None, _option("RANGE", "In generation, these calls of the model, as in 3-5.")] = None,
    tensors_for: Annotated[
        list[str] | None, _option("PATTERN", "Tensors for these calls, statistics for the rest.")
    ] = None,
    budget: Annotated[str | None, _option("SIZE", "Bytes of tensors for the whole dump, as in 20GiB.")] = None,
    cases: Annotated[str | None, _option("DATA", "Also write operator cases: binary, text, shapes or print.")] = None,
    case_ops: Annotated[
        str | None, _option("LIST", "Cases for these operators, 'a;b', or for all but '-a;-b'.")
    ] = None,
    stop: Annotated[
        bool, typer.Option("--stop", help="End the command after the last selected step, and protect its files.")
    ] = False,
) -> None:
    """Record a training command's calls. Exits with the command's status, or with 3 if the dump is incomplete."""
    narrowing = given(modules=modules, ops=ops, phases=phases, first=first, last=last, only=only, level=level)
    options = given(task=task, steps=steps, ranks=ranks, tokens=tokens, tensors_for=tensors_for, budget=budget)
    options |= {"cases": given(data=cases, ops=case_ops), "stop": stop}
    raise typer.Exit(probe_core.dump(out, command, **narrowing, **options))
