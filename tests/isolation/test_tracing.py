"""The tracer pairs each system call with its own exit stop."""

import subprocess
import sys

# No kernel implements the call 1000, as kernels before 5.8 do not implement faccessat2.
COMMAND = "import ctypes, os; print(ctypes.CDLL(None).syscall(1000), os.getuid() == os.geteuid())"
SUPERVISOR = """
import os, sys
from probe_core.isolation.architectures import get_architecture
from probe_core.isolation.tracing import Tracer, attach_tracer, install_filter

def replace_result(call):
    call.replace_result = lambda result: 4242

architecture = get_architecture()
handlers = {architecture.get_syscall_number(name): lambda call: None for name in ("execve", "newfstatat", "statx")}
handlers[1000] = replace_result
read_end, write_end = os.pipe()
if not (pid := os.fork()):
    os.close(write_end)
    os.read(read_end, 1)
    install_filter(architecture, list(handlers))
    os.execv(sys.executable, [sys.executable, "-S", "-c", sys.argv[1]])
attach_tracer(pid)
os.close(write_end)
sys.exit(os.waitstatus_to_exitcode(Tracer(architecture, handlers).trace_until_exit(pid)))
"""


def test_an_enosys_result_ends_the_call_and_leaves_the_next_call_unchanged():
    output = subprocess.check_output([sys.executable, "-c", SUPERVISOR, COMMAND], text=True, timeout=60)
    assert output.split() == ["4242", "True"]
