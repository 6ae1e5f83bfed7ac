"""The process that starts a command and redirects its file writes. It imports the standard library only."""

import json
import os
import resource
import signal
import sys
from typing import NoReturn

from probe_core.isolation.architectures import Architecture, get_architecture
from probe_core.isolation.input_log import InputLog
from probe_core.isolation.overlay import Overlay
from probe_core.isolation.syscalls import SyscallRedirector
from probe_core.isolation.tracing import Tracer, attach_tracer, install_filter
from probe_core.process import forward_signals

STARTUP_FAILURE_STATUS = 126


def _exit_without_protection(error: OSError) -> NoReturn:
    print(
        f"probe: the command was not started, because its files cannot be protected ({error.strerror}). The "
        "protection needs ptrace and seccomp: allow them in this container, and start the probe without a debugger. "
        "To run without protection, set PROBE_WRITE_THROUGH=/",
        file=sys.stderr,
        flush=True,
    )
    os._exit(STARTUP_FAILURE_STATUS)


def _execute_command(argv: list[str], architecture: Architecture, numbers: list[int], start_pipe: int) -> NoReturn:
    """Run in the child: wait until the tracer is attached, then become the command."""
    if not os.read(start_pipe, 1):
        os._exit(STARTUP_FAILURE_STATUS)
    for signal_number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec would keep that
        signal.signal(signal_number, signal.SIG_DFL)
    try:
        install_filter(architecture, numbers)
    except OSError as error:
        _exit_without_protection(error)
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        print(f"probe: cannot run {argv[0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(STARTUP_FAILURE_STATUS)


def main() -> None:
    """The arguments are the settings as JSON, and the command. Ends with the command's exit status or signal."""
    settings, argv, architecture = json.loads(sys.argv[1]), sys.argv[2:], get_architecture()
    input_log = InputLog(settings.pop("input_log"))
    overlay = Overlay(**settings, on_lower_access=input_log.record_file)
    handlers = {
        number: handler
        for name, handler in SyscallRedirector(overlay, input_log).get_handlers().items()
        if (number := architecture.get_syscall_number(name)) is not None
    }
    read_end, write_end = os.pipe()
    if not (pid := os.fork()):
        os.close(write_end)
        _execute_command(argv, architecture, list(handlers), read_end)
    try:
        attach_tracer(pid)
    except OSError as error:
        _exit_without_protection(error)
    with forward_signals(pid):
        os.write(write_end, b"\n")
        exit_status = os.waitstatus_to_exitcode(Tracer(architecture, handlers).trace_until_exit(pid))
    if exit_status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if exit_status != -signal.SIGKILL:
            signal.signal(-exit_status, signal.SIG_DFL)
        signal.raise_signal(-exit_status)
    sys.exit(exit_status)
