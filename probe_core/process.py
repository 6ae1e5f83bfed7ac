"""Child processes that have a deadline and never outlive their parent."""

import contextlib
import gc
import os
import pickle
import pkgutil
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from probe_core import lifeline
from probe_core.errors import ProbeError, UsageError, describe

POLL_SECONDS = 0.02
AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"
NO_PLUG_INS = {AUTOLOAD: "0"}  # without CANN, torch_npu makes `import torch` fail


def start(command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(command, **options)
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror} ({error.filename})") from None


def find_program(name: str, env: Mapping[str, str], working_directory: Path) -> Path:
    """Return the executable that a command with `env` and `working_directory` runs for `name`."""
    entries = env.get("PATH", os.defpath).split(os.pathsep)
    search_path = os.pathsep.join(str(working_directory / entry) for entry in entries)
    if program := shutil.which(str(working_directory / name) if os.sep in name else name, path=search_path):
        return Path(program)
    raise UsageError(f"cannot run {name}: no such program, or it is not executable")


@contextlib.contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield a private directory that is removed when the block ends, and also when this process is killed."""
    with tempfile.TemporaryDirectory(prefix="probe-") as directory:
        # The second removal is for files from child processes that had not been killed yet. The environment is empty,
        # so that no watchdog kills the shell.
        command = ["/bin/sh", "-c", 'read line; rm -rf -- "$0"; sleep 2; rm -rf -- "$0"', directory]
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with start(command, env={}, cwd="/", start_new_session=True, **streams) as cleaner:
            try:
                yield Path(directory)
            finally:
                cleaner.kill()


@contextlib.contextmanager
def _start_watchdog() -> Iterator[str]:
    """Yield a variable name. If this process dies inside the block, each process that has the variable is killed."""
    mark = f"PROBE_OWNER_{uuid.uuid4().hex}"
    command = [sys.executable, "-I", lifeline.__file__, mark]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as watchdog:
        try:
            yield mark
        finally:
            watchdog.kill()


@contextlib.contextmanager
def supervised(command: Sequence[str], env: Mapping[str, str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Start a command; it and all its descendants are gone when the block ends, or when this process dies."""
    with _start_watchdog() as mark:
        options = {"stdin": subprocess.DEVNULL, **options}
        child = start(command, env={**env, mark: "1"}, start_new_session=True, **options)
        try:
            yield child
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
            lifeline.end_processes(mark)


def run_in_foreground(command: Sequence[str], env: Mapping[str, str], cwd: Path | None) -> int:
    """Run a command on this terminal and return its exit status. It is killed only if this process dies."""
    sys.stdout.flush()
    with _start_watchdog() as mark, start(command, env={**env, mark: "1"}, cwd=cwd) as child:  # noqa: SIM117
        with forward_signals(child.pid):
            return child.wait()


@contextlib.contextmanager
def forward_signals(pid: int) -> Iterator[None]:
    """Send SIGINT and SIGTERM on to the process `pid`, except a Ctrl-C, which it receives from the terminal."""

    def forward_signal(number: int, _frame: object) -> None:
        with contextlib.suppress(OSError):
            if number == signal.SIGINT and os.tcgetpgrp(0) == os.getpgrp():
                return
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous_handlers = {number: signal.signal(number, forward_signal) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def wait(child: subprocess.Popen[bytes], seconds: float | None, done: Callable[[], bool] = bool) -> int | None:
    """The child's exit status, or None once `done()`. Polls, since Prefect cannot interrupt a blocking wait."""
    began = time.monotonic()
    while not done():
        if (status := child.poll()) is not None:
            return status
        if seconds is not None and time.monotonic() - began > seconds:
            raise ProbeError(f"stopped at the time limit of {seconds:.0f} s")
        time.sleep(POLL_SECONDS)
    return None


def ending(status: int) -> str:
    return f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"


def isolated(function: str, *args: Any, time_limit: float | None = None, **kwargs: Any) -> Any:
    """Call `package.module:function` in a fresh interpreter that has loaded no device plug-in.

    It runs in an empty folder, so paths must be absolute. A crash is raised here as a ProbeError.
    """
    env = {**os.environ, **NO_PLUG_INS, "PROBE_PLAN": ""}
    with create_temporary_directory() as scratch:
        Path(scratch, "request").write_bytes(pickle.dumps((function, args, kwargs)))
        with supervised([sys.executable, "-m", __name__], env, cwd=scratch) as child:
            status = wait(child, time_limit)
        if status:
            raise ProbeError(f"its process {ending(status)}")
        reply = pickle.loads(Path(scratch, "reply").read_bytes())
    if isinstance(reply, ProbeError):
        raise reply
    return reply


def _answer() -> None:
    gc.set_threshold(100_000)  # imports and dumps make many objects, and little garbage
    scratch = Path.cwd()
    function, args, kwargs = pickle.loads((scratch / "request").read_bytes())
    try:
        reply = pkgutil.resolve_name(function)(*args, **kwargs)
    except ProbeError as error:
        reply = error
    except Exception as error:
        traceback.print_exc()
        reply = ProbeError(f"it crashed with {describe(error)}")
    (scratch / "reply").write_bytes(pickle.dumps(reply))
    sys.stdout.flush()
    os._exit(0)  # unloading torch takes longer than many a check


if __name__ == "__main__":
    _answer()
