"""Signals act on a redirected system call as on any other."""

import signal
import textwrap

import pytest

# The child opens a FIFO of the upper layer, which blocks until the parent opens it for writing. The call goes through
# ctypes, because Python repeats a call that fails with EINTR.
BLOCKED_CHILD = """
import ctypes, errno, os, pathlib, signal, time

def read_status(field):
    return pathlib.Path(f"/proc/{pid}/status").read_text().partition(f"\\n{field}:")[2].split()[0]

def wait_until_blocked():
    while read_status("State") != "S":
        time.sleep(0.01)

def write_fifo():
    descriptor = os.open("fifo", os.O_WRONLY)
    os.write(descriptor, b"content")
    os.close(descriptor)

signal.alarm(60)
os.mkfifo("fifo")
read_end, write_end = os.pipe()
os.set_blocking(write_end, False)
if not (pid := os.fork()):
    signal.set_wakeup_fd(write_end)
    signal.signal(signal.SIGUSR1, lambda *_: None)
    signal.signal(signal.SIGUSR2, lambda *_: None)
    signal.siginterrupt(signal.SIGUSR1, False)  # sets SA_RESTART
    os.setpgid(0, 0)  # the kernel discards SIGTSTP in an orphaned process group
    signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    open_at, directory = ctypes.CDLL(None, use_errno=True).openat, os.open(".", os.O_DIRECTORY)
    os.write(write_end, b"\\0")
    descriptor = open_at(directory, b"fifo", os.O_RDONLY)
    print(errno.errorcode[ctypes.get_errno()] if descriptor < 0 else os.read(descriptor, 64).decode(), flush=True)
    os._exit(0)
os.read(read_end, 1)
wait_until_blocked()
"""


@pytest.fixture
def run_with_blocked_child(run_protected, project):
    """Run `source` in the parent of the blocked child, and return the words that both print."""

    def run_parent(source):
        output = run_protected(f"{BLOCKED_CHILD}{textwrap.dedent(source)}\nos.waitpid(pid, 0)").stdout
        assert not (project / "fifo").exists()
        return output.split()

    return run_parent


def test_a_handler_with_sa_restart_restarts_the_call(run_with_blocked_child):
    output = run_with_blocked_child("""
        for _ in range(3):
            os.kill(pid, signal.SIGUSR1)
            print(os.read(read_end, 1)[0], flush=True)
            wait_until_blocked()
        write_fifo()
    """)
    assert output == [*[str(signal.SIGUSR1.value)] * 3, "content"]


def test_a_handler_without_sa_restart_makes_the_call_fail_with_eintr(run_with_blocked_child):
    assert run_with_blocked_child("os.kill(pid, signal.SIGUSR2)") == ["EINTR"]


@pytest.mark.parametrize("signal_name", ["SIGSTOP", "SIGTSTP"])
def test_a_stopped_process_stays_stopped_and_restarts_the_call_after_sigcont(run_with_blocked_child, signal_name):
    output = run_with_blocked_child(f"""
        os.kill(pid, signal.{signal_name})
        print(signal.Signals(os.WSTOPSIG(os.waitpid(pid, os.WUNTRACED)[1])).name)
        time.sleep(0.2)  # a child that the tracer resumes in error reaches the state S
        print(read_status("State").upper(), flush=True)
        os.kill(pid, signal.SIGCONT)
        write_fifo()
    """)
    assert output == [signal_name, "T", "content"]


def test_frequent_signals_do_not_change_the_results_of_calls(run_protected):
    """The tracer replaces arguments of `mkdir`, replaces the result of `getdents64`, and skips the other calls."""
    output = run_protected("""
        import os, signal
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
        for _ in range(100):
            os.mkdir("first")
            os.rename("first", "output/second")
            print(*sorted(os.listdir("output")))
            os.rmdir("output/second")
        signal.setitimer(signal.ITIMER_REAL, 0)
    """).stdout
    assert output.splitlines() == ["checkpoint-8 second"] * 100
