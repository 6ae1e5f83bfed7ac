"""Starts Prefect servers that end with the process that started them, and keep their output in a log."""

import atexit
import contextlib
import functools
import os
import re
import secrets
import shlex
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import httpx
from filelock import BaseFileLock, FileLock
from prefect.client.orchestration import get_client
from prefect.context import FlowRunContext, TaskRunContext
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, get_current_settings, temporary_settings

from probe_core import process
from probe_core.errors import ProbeError, UsageError, describe
from probe_core.private_files import create_private_file, restrict_to_owner
from probe_core.progress import say
from probe_core.redaction import redact_text
from probe_flows.api import ALLOW_ANY_HOST_OPTION

START_SECONDS = 300  # the first start builds a database
STOP_SECONDS = 10


def get_password_path() -> Path:
    return get_current_settings().home.absolute() / "probe-server-password"


def load_or_create_password() -> str:
    """Return the `user:password` that `probe serve` uses when none is configured. It stays the same across starts."""
    path = get_password_path()
    with _lock_home():
        if not (password := create_private_file(path).read_text().strip()):
            path.write_text((password := _generate_password()) + "\n")
    return password


def format_login_command() -> str:
    return f'export PREFECT_API_AUTH_STRING="$(cat {shlex.quote(str(get_password_path()))})"'


def _generate_password() -> str:
    return f"probe:{secrets.token_hex(16)}"


def _lock_home() -> BaseFileLock:
    """Return the lock that keeps two starting servers from creating the database or the password at once."""
    home = get_current_settings().home
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    return FileLock(home / "probe-server.lock")


def _restrict_database() -> None:
    """Restrict an existing SQLite database to its owner. A new one gets the server's umask."""
    url = get_current_settings().server.database.connection_url
    if url and (match := re.match(r"sqlite[\w+]*:///([^?]+)", url.get_secret_value())):
        for suffix in ("", "-wal", "-shm"):
            restrict_to_owner(get_current_settings().home / f"{match[1]}{suffix}")


@contextlib.contextmanager
def module_running(
    module: str, *args: str, env: Mapping[str, str], **options: object
) -> Iterator[subprocess.Popen[bytes]]:
    """Run one of our modules with Prefect's present settings. It is asked to stop before it is killed."""
    settings = get_current_settings()
    env = {**os.environ, **settings.to_environment_variables(exclude_unset=True), **env}
    with process.supervised([sys.executable, "-m", module, *args], env, cwd=settings.home, **options) as child:
        try:
            yield child
        finally:
            child.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(STOP_SECONDS)


@contextlib.contextmanager
def start_server(
    host: str, port: int, password: str, env: Mapping[str, str], allow_any_host: bool = False
) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """Yield the server's URL, once it answers there, and its process."""
    log = get_current_settings().home / "probe-server.log"
    env = {**env, "PREFECT_SERVER_API_AUTH_STRING": password}
    with contextlib.ExitStack() as stack:
        try:
            listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except (OSError, OverflowError) as error:
            raise UsageError(f"cannot listen on {host}, port {port}: {error}") from None
        reachable = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
        url = f"http://{reachable}:{listener.getsockname()[1]}"
        with _lock_home():
            _restrict_database()
            with listener, create_private_file(log).open("ab") as output:
                arguments = [str(listener.fileno()), *([ALLOW_ANY_HOST_OPTION] if allow_any_host else [])]
                options = {"stdout": output, "stderr": output, "pass_fds": [listener.fileno()], "umask": 0o077}
                child = stack.enter_context(module_running("probe_flows.api", *arguments, env=env, **options))
            try:
                httpx.get(f"{url}/api/health", timeout=START_SECONDS, trust_env=False).raise_for_status()
            except httpx.HTTPError:
                raise ProbeError(f"Prefect's server did not start; see {log}") from None
        for variable in ("no_proxy", "NO_PROXY"):  # a company's proxy cannot reach this server
            os.environ[variable] = ",".join(filter(None, [os.environ.get(variable), reachable.strip("[]")]))
        yield url, child


@functools.cache
def _temporary_server() -> tuple[str, str]:
    """Its API's address and password. It shares Prefect's database, so `probe serve` shows these runs later."""
    say("starting a temporary Prefect server")
    password, stack = _generate_password(), contextlib.ExitStack()
    env = {
        "PREFECT__SERVER_EPHEMERAL": "1",  # no UI and no scheduler
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    }
    url, _ = stack.enter_context(start_server("127.0.0.1", 0, password, env))
    atexit.register(stack.close)
    return f"{url}/api", password


def require_server() -> None:
    try:
        with get_client(sync_client=True) as client:
            client.hello()
    except httpx.HTTPError as error:
        url = httpx.URL(get_current_settings().api.url or "").copy_with(userinfo=b"")
        advice = "start it, or unset PREFECT_API_URL to do without one"
        if isinstance(error, httpx.HTTPStatusError) and error.response.status_code == httpx.codes.UNAUTHORIZED:
            advice = f"set its password; for the one that `probe serve` generates: {format_login_command()}"
        raise ProbeError(f"cannot use the Prefect server at {url} ({redact_text(describe(error))}); {advice}") from None


@contextlib.contextmanager
def connected() -> Iterator[None]:
    """Use the server that is configured, or that the calling flow uses; else a temporary one."""
    inside_flow = FlowRunContext.get() or TaskRunContext.get()
    if inside_flow or get_current_settings().api.url:
        if not inside_flow:
            require_server()
        yield
        return
    url, password = _temporary_server()
    with temporary_settings({PREFECT_API_URL: url, PREFECT_API_AUTH_STRING: password}):
        try:
            yield
        finally:  # while the server is still there
            EventsWorker.drain_all(timeout=STOP_SECONDS)
            APILogWorker.drain_all(timeout=STOP_SECONDS)
