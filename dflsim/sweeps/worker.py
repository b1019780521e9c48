"""A child process that runs one call after another, and never outlives its parent.

Process pools do not fit: one killed worker breaks the whole pool, they import the caller's script again,
and Dask's workers may not start them.
"""

import os
import pickle
import pkgutil
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, Any

STARTED = "started"

GRACE_SECONDS = 30.0
"""How long a run that is out of time has to write its checkpoint."""


@dataclass(frozen=True)
class Outcome:
    """How a run ended."""

    error: str = ""
    details: str = ""
    warnings: list[str] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)
    """Its results, if it ran on another machine."""


class WorkerDied(Exception):
    pass


class Worker:
    """Starts on its first call, and again after it has died."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = {**environment, "PYTHONPATH": os.pathsep.join(sys.path)}
        self._process: Any = None

    def call(
        self, function: str, *arguments: Any, seconds: float | None = None, grace: float = GRACE_SECONDS
    ) -> Any:
        """Calls `module:function`. It goes by name, so that the caller need not import PyTorch.

        After `seconds`, not counting imports, the call is interrupted, and `grace` later it is killed.
        """
        if self._process is None or self._process.poll() is not None:
            self.close()
            # In a session of its own it gets a terminal's Ctrl-C once, through `interrupt`, and not twice.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=self._environment,
                start_new_session=True,
            )
        process, answered, overdue = self._process, threading.Event(), threading.Event()

        def enforce_limit() -> None:
            if not answered.wait(seconds):
                overdue.set()
                self.interrupt()
                if not answered.wait(grace):
                    process.kill()

        watch = threading.Thread(target=enforce_limit, daemon=True)
        try:
            _send(process.stdin, pickle.dumps((function, arguments)))
            if (reply := pickle.load(process.stdout)) == STARTED:
                watch.start()
                reply = pickle.load(process.stdout)
        except EOFError, OSError, ValueError, pickle.UnpicklingError:
            process.kill()
            late = f"it passed the time limit of {seconds:g} s" if overdue.is_set() else ""
            raise WorkerDied(late or _ending(process.wait())) from None
        finally:
            answered.set()
            if watch.is_alive():
                watch.join()
            if overdue.is_set():  # Even if it answered, the interrupt would meet its next call.
                self.close()
        if isinstance(reply, Exception):
            raise reply
        return reply

    def interrupt(self) -> None:
        if self._process:
            with suppress(OSError, ValueError):
                _send(self._process.stdin, None)

    def close(self) -> None:
        if process := self._process:
            process.kill()
            with suppress(OSError), process:
                pass


def _ending(code: int) -> str:
    if code >= 0:
        return f"its process exited with code {code}"
    name = signal.Signals(-code).name
    return f"its process was killed by {name}" + (", perhaps for lack of memory" if name == "SIGKILL" else "")


def _send(pipe: IO[bytes], message: Any) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _listen(requests: IO[bytes], calls: queue.SimpleQueue[bytes]) -> None:
    try:
        while (call := pickle.load(requests)) is not None:
            calls.put(call)
        signal.raise_signal(signal.SIGINT)
        requests.read()
    finally:
        os._exit(1)  # The pipe closes when the parent ends, however it ends.


def _serve() -> None:
    # The pipes move aside, so that a plug-in that prints or reads cannot disturb them.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, calls), daemon=True).start()
    while True:
        function, arguments = pickle.loads(calls.get())
        try:
            called = pkgutil.resolve_name(function)
            _send(replies, STARTED)
            reply = called(*arguments)
        except Exception as error:
            reply = error
        sys.stdout.flush()
        _send(replies, reply)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        _serve()
    os._exit(130)
