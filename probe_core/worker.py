"""A process that answers calls, and may crash at any of them. Kernels under test and references each get their own."""

import contextlib
import faulthandler
import importlib
import pkgutil
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Mapping
from multiprocessing.connection import Client, Connection, wait
from pathlib import Path
from time import monotonic
from typing import Any

from probe_core import process
from probe_core.capture.launch import Command
from probe_core.errors import ProbeError, describe

LOADING_SECONDS = 900.0  # a vendor's plug-in may compile kernels as it loads


class Crash(ProbeError):
    """The process died or hung in the middle of a call. The next call starts another."""


class Worker:
    def __init__(self, command: Callable[[str], Command], *preparation: Any) -> None:
        """`command` gives a process that calls `serve` with that address. `preparation` is its first call."""
        self.command, self.preparation = command, preparation
        self._stack, self._alive = contextlib.ExitStack(), False
        self._connection: Connection | None = None
        self._abandoned = False

    @classmethod
    def of(cls, module: str, env: Mapping[str, str], *arguments: Any) -> "Worker":
        """A fresh interpreter in an empty folder, which calls `module.prepare` with the arguments."""

        def command(address: str) -> Command:
            argv = [sys.executable, "-m", __name__, address, module]
            return Command(argv, {**env, "PROBE_PLAN": ""}, Path(address).parent, LOADING_SECONDS)

        return cls(command, f"{module}:prepare", *arguments)

    def __enter__(self) -> "Worker":
        """Starts the process and does not wait for it, so that several load side by side."""
        folder = self._stack.enter_context(process.create_temporary_directory())
        self._listener = self._stack.enter_context(socket.socket(socket.AF_UNIX))
        self._listener.bind(address := str(folder / "socket"))
        self._listener.listen()
        self._log, command = folder / "log", self.command(address)
        self._loading_seconds, self._connection = command.time_limit, None
        with self._log.open("wb") as log:
            options = {"cwd": command.cwd, "stdout": log, "stderr": subprocess.STDOUT}
            argv, env = self._stack.enter_context(command.prepare_start())
            self._child = self._stack.enter_context(process.supervised(argv, env, **options))
        self._alive = True
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """The next call starts another process."""
        self._alive = False
        self._stack.close()

    def abandon(self) -> None:
        """From another thread: stop waiting for the call that is under way."""
        self._abandoned = True

    def ready(self) -> Connection:
        if not self._alive:
            self.__enter__()
        if self._connection is None:
            try:
                self._await(self._listener, self._loading_seconds)
                connection = self._stack.enter_context(Connection(self._listener.accept()[0].detach()))
                self._ask(connection, self.preparation, LOADING_SECONDS)
            except Crash as crash:
                with self._log.open(errors="replace") as lines:
                    last = "".join(deque(lines, 10))
                self.stop()
                raise ProbeError(f"a process {crash} before its work began. Its last lines:\n{last}") from None
            self._connection = connection
        return self._connection

    def call(self, function: str, *args: Any, seconds: float | None = None) -> Any:
        """Call `package.module:function` there."""
        try:
            return self._ask(self.ready(), (function, *args), seconds)
        except Crash:
            self.stop()
            raise

    def _ask(self, connection: Connection, request: tuple[Any, ...], seconds: float | None) -> Any:
        try:
            connection.send(request)
            self._await(connection, seconds)
            reply = connection.recv()
        except (EOFError, OSError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                raise Crash(process.ending(self._child.wait(5))) from None
            raise Crash("ended") from None
        if isinstance(reply, ProbeError):
            raise reply
        return reply

    def _await(self, source: Any, seconds: float | None) -> None:
        """Polls, since Prefect cannot interrupt a blocking wait."""
        began = monotonic()
        while not wait([source], 0.1):
            if self._abandoned:
                raise ProbeError("the run was stopped")
            if (status := self._child.poll()) is not None:
                raise Crash(process.ending(status))
            if seconds is not None and monotonic() - began > seconds:
                raise Crash(f"gave no answer within {seconds:g} s")


def serve(address: str) -> None:
    """Answer a `Worker`'s calls until it hangs up."""
    with Client(address, "AF_UNIX") as connection, contextlib.suppress(EOFError):
        while True:
            function, *args = connection.recv()
            try:
                reply = pkgutil.resolve_name(function)(*args)
            except ProbeError as error:
                reply = error
            except Exception as error:
                reply = ProbeError(describe(error))
            connection.send(reply)


if __name__ == "__main__":
    faulthandler.enable()
    importlib.import_module(sys.argv[2])
    serve(sys.argv[1])
