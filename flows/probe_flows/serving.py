"""`probe serve`: a server, and a runner for the deployments. Run as a module, this file is that runner."""

import asyncio
import contextlib
import sys
from pathlib import Path
from typing import Any

import tzlocal
from prefect.client.schemas.schedules import CronSchedule
from prefect.runner import Runner
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, get_current_settings, temporary_settings
from prefect.types.entrypoint import EntrypointType

from probe_core import examples, folders, process
from probe_core.errors import ProbeError, UsageError
from probe_core.pipeline.run import RUNS
from probe_core.pipeline.site import Site
from probe_core.progress import say
from probe_core.settings import validate
from probe_flows.api import is_loopback
from probe_flows.deployed import compare_dumps, job_on_demand, nightly_suite
from probe_flows.server import (
    format_login_command,
    get_password_path,
    load_or_create_password,
    module_running,
    require_server,
    start_server,
)

POLL_SECONDS = 2


def serve(
    jobs: folders.StrPath | None = None,
    out: folders.StrPath = RUNS,
    dumps: folders.StrPath | None = None,
    cron: str = "0 2 * * *",
    timezone: str | None = None,
    host: str = "127.0.0.1",
    port: int = 4200,
) -> None:
    """Serve the deployments until interrupted. With no Prefect server configured, start one at `host` and `port`."""
    settings = get_current_settings()
    configured_password = settings.server.api.auth_string and settings.server.api.auth_string.get_secret_value()
    if not settings.api.url and not configured_password and not is_loopback(host):
        raise UsageError(f"to listen on {host}, set a password: PREFECT_SERVER_API_AUTH_STRING=user:password")
    schedule = validate(CronSchedule, {"cron": cron, "timezone": timezone or tzlocal.get_localzone_name() or "UTC"})
    runs = folders.create(out)
    jobs = jobs or (Path("jobs") if Path("jobs").is_dir() else examples.copy_to(runs / "example-jobs"))
    site = Site(folders.existing(jobs), runs, folders.existing(dumps or runs))
    names = ", ".join(file.stem for file in site.job_files())

    with contextlib.ExitStack() as stack:
        children = {}
        if not settings.api.url:
            say("starting Prefect's server")
            ui = {"PREFECT_SERVER_UI_API_URL": "/api", "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(settings.home / "ui")}
            password = configured_password or load_or_create_password()
            server = start_server(host, port, password, ui, allow_any_host=bool(configured_password))
            url, children["server"] = stack.enter_context(server)
            if not configured_password:
                say(f"to log in to the UI, paste the content of {get_password_path()}")
                say(f"for commands: {format_login_command()} PREFECT_API_URL={url}/api")
            stack.enter_context(temporary_settings({PREFECT_API_URL: f"{url}/api", PREFECT_API_AUTH_STRING: password}))
        require_server()
        say(f"jobs in {site.jobs}: {names}; the suite runs at '{cron}', {schedule.timezone}")
        runner = module_running(__name__, cron, str(schedule.timezone), env=site.environment())
        children["runner"] = stack.enter_context(runner)
        process.wait(children["runner"], None, lambda: any(child.poll() is not None for child in children.values()))
        name, status = next((name, child.returncode) for name, child in children.items() if child.poll() is not None)
        raise ProbeError(f"Prefect's {name} {process.ending(status)}")


def _run_deployments(cron: str, timezone: str) -> None:
    """The runner holds the flows themselves, so an entry point or a pull step set through the API is never run."""
    runner = Runner("precision-probe", query_seconds=POLL_SECONDS, pause_on_shutdown=False)
    options: dict[str, Any] = {"entrypoint_type": EntrypointType.MODULE_PATH, "tags": ["precision-probe"]}
    nightly = CronSchedule(cron=cron, timezone=timezone)
    runner.add_flow(nightly_suite, "nightly", schedules=[nightly], concurrency_limit=1, **options)
    runner.add_flow(job_on_demand, "on-demand", **options)
    runner.add_flow(compare_dumps, "stored-dumps", **options)
    say(f"ready; the UI is at {get_current_settings().ui_url}")
    asyncio.run(runner.start())


if __name__ == "__main__":
    _run_deployments(*sys.argv[1:])
