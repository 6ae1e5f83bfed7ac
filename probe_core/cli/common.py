"""The application, and the options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

if TYPE_CHECKING:
    from probe_core.report.result import Result

app = typer.Typer(
    help="Names the operator or module that makes a training run's numbers go wrong.",
    epilog="Exit status of a check: 0 pass, 1 fail, 2 bad usage or input, 3 incomplete.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        typer.echo(f"precision-probe {version('precision-probe')}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


Out = Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="The output folder.")]
Training = Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The training command, as you run it.")]
Steps = Annotated[str | None, typer.Option(metavar="LIST", help="Steps, counted from 0, as in 0,2,10-12. Default: 0.")]
Ranks = Annotated[str | None, typer.Option(metavar="LIST", help="Ranks, written like steps. Default: all.")]
Modules = Annotated[
    list[str] | None, typer.Option("--module", metavar="PATTERN", help="Only this module and what it contains.")
]
Ops = Annotated[
    list[str] | None, typer.Option("--op", metavar="PATTERN", help="Only this operator, as in mm or '*norm*'.")
]
Phases = Annotated[
    list[str] | None, typer.Option("--phase", metavar="PHASE", help="Only forward, recompute, backward or optimizer.")
]
References = Annotated[
    list[Path] | None,
    typer.Option("--references", metavar="FILE.py", help="Registers formulas for operators with no CPU kernel."),
]


def given(**options: Any) -> dict[str, Any]:
    """The options that the user set: the defaults are the library's."""
    return {name: value for name, value in options.items() if value is not None}


def finish(result: "Result", out: Path) -> NoReturn:
    from probe_core.report.terminal import show

    show(result, out)
    raise typer.Exit(result.exit_status)
