"""Commands that start Prefect. The flows are loaded by name, since the core does not depend on them."""

import contextlib
import os
import pkgutil
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from probe_core.cli.common import app, finish, given
from probe_core.progress import say

if TYPE_CHECKING:
    from probe_core.job import Job

MaybeOut = Annotated[
    Path | None,
    typer.Option("--out", "-o", metavar="DIR", help="The output folder. Default: a new one in ./probe-runs."),
]


def _flows(name: str) -> Any:
    return pkgutil.resolve_name(f"probe_flows:{name}")


@contextlib.contextmanager
def _folder_for(job: "Job", out: Path | None) -> Iterator[Path]:
    """Refuses bad input before Prefect is loaded, and keeps Prefect's own log off the terminal."""
    from probe_core.pipeline.run import admit, new_folder

    folder = out.expanduser() if out else new_folder(job)
    admit(job, folder)
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    try:
        yield folder
    except KeyboardInterrupt:
        say(f"interrupted; to resume, run this again with --out {folder}")
        raise typer.Exit(128 + signal.SIGINT) from None


@app.command()
def run(job: Annotated[Path, typer.Argument(metavar="JOB.yaml", help="The job file.")], out: MaybeOut = None) -> None:
    """Run a job: its dumps and all its checks, as a Prefect flow. An interrupted run resumes in the same folder."""
    from probe_core.job import load_job

    with _folder_for(load_job(job), out) as folder:
        finish(_flows("run")(job.absolute(), folder), folder)


@app.command()
def demo(out: MaybeOut = None) -> None:
    """Run the whole pipeline on a built-in model with one planted fault. Exits 0 if it finds the fault."""
    from probe_core.examples import PLANTED, demo_job, found_planted_fault
    from probe_core.report.terminal import line, show

    with _folder_for(demo_job(), out) as folder:
        result = _flows("demo")(folder)
    show(result, folder)
    found = found_planted_fault(result)
    line(f"The demo planted its fault in {PLANTED}, and the probe {'found it' if found else 'DID NOT single it out'}.")
    raise typer.Exit(0 if found else result.exit_status or 1)


@app.command()
def serve(
    jobs: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The job files. Default: ./jobs if it exists, else an example.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where runs go. Default: ./probe-runs.")] = None,
    dumps: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Dumps to offer for comparing. Default: --out.")
    ] = None,
    cron: Annotated[str | None, typer.Option(help="When the suite runs. Default: '0 2 * * *'.")] = None,
    timezone: Annotated[str | None, typer.Option(help="As in Asia/Shanghai. Default: this machine's.")] = None,
    host: Annotated[str | None, typer.Option(help="Default: 127.0.0.1. Any other needs your own password.")] = None,
    port: Annotated[int | None, typer.Option(help="Default: 4200.")] = None,
) -> None:
    """Start Prefect's server and UI, or join the configured one, and run the deployments until Ctrl-C."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        _flows("serve")(**given(jobs=jobs, out=out, dumps=dumps, cron=cron, timezone=timezone, host=host, port=port))
