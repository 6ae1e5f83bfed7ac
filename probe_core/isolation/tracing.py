"""Stop a process tree at selected system calls, with a seccomp filter and ptrace. Neither needs a privilege.

Other system calls run at full speed. If the tracer dies, the kernel kills each traced process.
"""

import contextlib
import ctypes
import errno
import os
import signal
import struct
from collections.abc import Callable, Mapping

from probe_core.isolation.architectures import AARCH64, UNSUPPORTED_SYSCALL_NUMBERS, Architecture

_PTRACE_CONT, _PTRACE_SYSCALL = 7, 24
_PTRACE_GETREGSET, _PTRACE_SETREGSET, _PTRACE_SEIZE, _PTRACE_LISTEN = 0x4204, 0x4205, 0x4206, 0x4208
# TRACESYSGOOD, TRACEFORK, TRACEVFORK, TRACECLONE, TRACEEXEC, TRACESECCOMP and EXITKILL
_PTRACE_OPTIONS = 0x1 | 0x2 | 0x4 | 0x8 | 0x10 | 0x80 | 0x100000
_EVENT_EXEC, _EVENT_SECCOMP, _EVENT_STOP = 4, 7, 128
_NT_PRSTATUS, _NT_ARM_SYSTEM_CALL = 1, 0x404
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _SECCOMP_MODE_FILTER = 22, 38, 2
_WAIT_ALL = 0x40000000  # __WALL: threads too
_SYSCALL_STOP = signal.SIGTRAP | 0x80
_JOB_CONTROL_SIGNALS = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_RED_ZONE_BYTES = 128  # below the stack pointer, which the running function may use
PATH_MAX = 4096
AT_EMPTY_PATH = 0x1000

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = [ctypes.c_long] * 4
_libc.prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]


def _check_result(result: int) -> None:
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def attach_tracer(pid: int) -> None:
    _check_result(_libc.ptrace(_PTRACE_SEIZE, pid, 0, _PTRACE_OPTIONS))


def install_filter(architecture: Architecture, traced_numbers: list[int]) -> None:
    """Make this process and its descendants stop for the tracer at each system call in `traced_numbers`."""
    load, jump_if_equal, jump_if_set, finish = 0x20, 0x15, 0x45, 0x06
    allow, trace, refuse = 0x7FFF0000, 0x7FF00000, 0x00050000 | errno.ENOSYS
    x32_abi_bit = 0x40000000
    # An instruction is (code, jump if true, jump if false, operand). A load's operand is an offset in seccomp_data.
    program = [(load, 0, 0, 4), (jump_if_equal, 1, 0, architecture.audit_code), (finish, 0, 0, refuse)]
    program += [(load, 0, 0, 0), (jump_if_set, 0, 1, x32_abi_bit), (finish, 0, 0, refuse)]
    for name, flags_index in (("newfstatat", 3), ("statx", 2)):  # with AT_EMPTY_PATH, these implement fstat
        program += [
            (jump_if_equal, 0, 4, architecture.get_syscall_number(name) or 0),
            (load, 0, 0, 16 + 8 * flags_index),
            (jump_if_set, 0, 1, AT_EMPTY_PATH),
            (finish, 0, 0, allow),
            (finish, 0, 0, trace),
        ]
    for numbers, action in ((traced_numbers, trace), (UNSUPPORTED_SYSCALL_NUMBERS, refuse)):
        for number in numbers:
            program += [(jump_if_equal, 0, 1, number), (finish, 0, 0, action)]
    program.append((finish, 0, 0, allow))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    header = ctypes.create_string_buffer(struct.pack("HP", len(program), ctypes.addressof(code)))
    _check_result(_libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    _check_result(_libc.prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.addressof(header), 0, 0))


class Syscall:
    """A system call at which a thread is stopped, before the kernel runs it."""

    def __init__(self, tracer: "Tracer", thread_id: int) -> None:
        registers, architecture = tracer.read_registers(thread_id), tracer.architecture
        self._tracer, self.thread_id = tracer, thread_id
        self.number: int = registers[architecture.number_register]
        self.arguments: list[int] = [registers[index] for index in architecture.argument_registers]
        self.replaced_arguments: dict[int, int] = {}
        self.replace_result: Callable[[int], int] | None = None  # maps the result, once the kernel has run the call
        self.has_entered = False  # whether its entry stop has been reported
        self._free_stack_address: int = registers[architecture.stack_register] - _RED_ZONE_BYTES

    def get_integer(self, index: int) -> int:
        """Return the argument as a C `int`."""
        return ctypes.c_int(self.arguments[index]).value

    def read_bytes(self, index: int, size: int) -> bytes:
        try:
            return os.pread(self._tracer.open_memory(self.thread_id), size, self.arguments[index])
        except (OSError, OverflowError):
            raise OSError(errno.EFAULT, "the argument cannot be read") from None

    def read_path(self, index: int) -> str:
        content = self.read_bytes(index, 256)
        path, terminator, _ = (content if b"\0" in content else self.read_bytes(index, PATH_MAX)).partition(b"\0")
        if not terminator:
            raise OSError(errno.ENAMETOOLONG, "the path is too long")
        return os.fsdecode(path)

    def write_bytes(self, address: int, content: bytes) -> None:
        if content and os.pwrite(self._tracer.open_memory(self.thread_id), content, address) != len(content):
            raise OSError(errno.EFAULT, "the buffer cannot be written")

    def replace_buffer(self, index: int, content: bytes) -> None:
        """Make the argument point to `content`, which is stored in the unused part of the thread's stack."""
        self._free_stack_address = (self._free_stack_address - len(content)) & ~15
        self.write_bytes(self._free_stack_address, content)
        self.replaced_arguments[index] = self._free_stack_address


# Returns the call's result, or None to let the kernel run it. An OSError becomes the call's error.
Handler = Callable[[Syscall], int | None]


class Tracer:
    def __init__(self, architecture: Architecture, handlers: Mapping[int, Handler]) -> None:
        self.architecture, self._handlers = architecture, handlers
        self._registers = (ctypes.c_uint64 * architecture.register_count)()
        self._register_vector = (ctypes.c_uint64 * 2)(ctypes.addressof(self._registers), ctypes.sizeof(self._registers))
        self._running_calls: dict[int, Syscall] = {}  # by thread: calls that need work when they return
        self._memory: tuple[int, int] | None = None  # a thread and the descriptor of its memory
        # Whether an entry stop follows each seccomp stop, as in gVisor and in Linux before 4.8. On x86-64 it has the
        # registers of an exit stop with the result ENOSYS, so the first call, which is execve, determines this value.
        self._has_entry_stops: bool | None = None

    def trace_until_exit(self, pid: int) -> int:
        """Serve all traced threads until the process `pid` ends, and return its wait status."""
        while True:
            thread_id, status = os.waitpid(-1, _WAIT_ALL)
            if os.WIFSTOPPED(status):
                with contextlib.suppress(ProcessLookupError):  # the thread was killed while it was stopped
                    self._handle_stop(thread_id, os.WSTOPSIG(status), status >> 16)
            elif thread_id == pid:
                return status
            else:
                self._forget_thread(thread_id)

    def _handle_stop(self, thread_id: int, signal_number: int, event: int) -> None:
        if event == _EVENT_SECCOMP:
            self._begin_call(Syscall(self, thread_id))
        elif signal_number == _SYSCALL_STOP:
            self._finish_call(thread_id)
        elif event == _EVENT_EXEC:
            self._has_entry_stops = bool(self._has_entry_stops)
            self._forget_thread(thread_id)
        if event == _EVENT_STOP and signal_number in _JOB_CONTROL_SIGNALS:
            request = _PTRACE_LISTEN
        else:
            request = _PTRACE_SYSCALL if thread_id in self._running_calls else _PTRACE_CONT
        _libc.ptrace(request, thread_id, 0, 0 if event or signal_number == _SYSCALL_STOP else signal_number)

    def _begin_call(self, call: Syscall) -> None:
        architecture = self.architecture
        try:
            result = self._handlers[call.number](call)
        except OSError as error:
            result = -(error.errno or errno.EIO)
        if result is not None:
            self._skip_call(call.thread_id, result)
        elif call.replaced_arguments or call.replace_result or self._has_entry_stops is None:
            for index, value in call.replaced_arguments.items():
                self._registers[architecture.argument_registers[index]] = value
            self._write_registers(call.thread_id)
            self._running_calls[call.thread_id] = call

    def _skip_call(self, thread_id: int, result: int) -> None:
        if self.architecture is AARCH64:
            number = ctypes.c_int(-1)
            vector = (ctypes.c_uint64 * 2)(ctypes.addressof(number), ctypes.sizeof(number))
            _check_result(_libc.ptrace(_PTRACE_SETREGSET, thread_id, _NT_ARM_SYSTEM_CALL, ctypes.addressof(vector)))
        else:
            self._registers[self.architecture.number_register] = -1
        self._registers[self.architecture.result_register] = result
        self._write_registers(thread_id)

    def _finish_call(self, thread_id: int) -> None:
        """Restore the argument registers, which a system call must preserve."""
        architecture, registers = self.architecture, self.read_registers(thread_id)
        result = ctypes.c_long(registers[architecture.result_register]).value
        if self._has_entry_stops is None:  # AArch64 sets x7 to 0 at an entry stop and to 1 at an exit stop
            self._has_entry_stops = not registers[7] if architecture is AARCH64 else result == -errno.ENOSYS
        call = self._running_calls[thread_id]
        if self._has_entry_stops and not call.has_entered:
            call.has_entered = True
            return
        del self._running_calls[thread_id]
        for index in call.replaced_arguments:
            registers[architecture.argument_registers[index]] = call.arguments[index]
        try:
            registers[architecture.result_register] = call.replace_result(result) if call.replace_result else result
        except OSError as error:
            registers[architecture.result_register] = -(error.errno or errno.EIO)
        self._write_registers(thread_id)

    def read_registers(self, thread_id: int) -> "ctypes.Array[ctypes.c_uint64]":
        _check_result(_libc.ptrace(_PTRACE_GETREGSET, thread_id, _NT_PRSTATUS, ctypes.addressof(self._register_vector)))
        return self._registers

    def _write_registers(self, thread_id: int) -> None:
        _check_result(_libc.ptrace(_PTRACE_SETREGSET, thread_id, _NT_PRSTATUS, ctypes.addressof(self._register_vector)))

    def open_memory(self, thread_id: int) -> int:
        """Return a descriptor of the thread's memory, valid until the next call of this method."""
        if not self._memory or self._memory[0] != thread_id:
            self._close_memory()
            self._memory = thread_id, os.open(f"/proc/{thread_id}/mem", os.O_RDWR)
        return self._memory[1]

    def _close_memory(self) -> None:
        if self._memory:
            os.close(self._memory[1])
            self._memory = None

    def _forget_thread(self, thread_id: int) -> None:
        self._running_calls.pop(thread_id, None)
        self._close_memory()
