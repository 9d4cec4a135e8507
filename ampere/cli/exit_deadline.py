"""Ends the process on time, whatever threads or tasks a tool has left behind."""

import os
import sys
import threading
from contextlib import suppress

from ampere.limits import Limits

_SHORTEST_SECONDS = 1
_MESSAGE = b"stopped: something was still running after Limits.shutdown_seconds\n"


class ExitDeadline:
    def __init__(self) -> None:
        self.seconds = Limits().shutdown_seconds
        self.owns_process = False  # not where another program calls a command
        self._status = 0
        self._timer: threading.Timer | None = None

    def start(self, status: int) -> None:
        """Exit with this status if the process is still there. A later call changes only that."""
        self._status = status
        if self.owns_process and self._timer is None:
            self._timer = threading.Timer(max(_SHORTEST_SECONDS, self.seconds * 0.95), self._exit)
            self._timer.daemon = True
            self._timer.start()

    def _exit(self) -> None:
        threading.Timer(self.seconds * 0.05, os._exit, [self._status]).start()  # if a pipe is full
        with suppress(OSError, ValueError):
            sys.stdout.flush()
            os.write(2, _MESSAGE)
        os._exit(self._status)


EXIT_DEADLINE = ExitDeadline()
