"""Runs a function in a forked copy of this process, so that a command's fixed costs are paid on two cores."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any


def can_fork() -> bool:
    """Says whether there is a second core, and forking is safe and cheap: not on macOS, nor after loading models."""
    return sys.platform == "linux" and len(os.sched_getaffinity(0)) > 1 and "torch" not in sys.modules


class Forked:
    """Calls `work` in a child process, with an iterator of the messages that are sent to it.

    The child ignores interrupts. Its messages end when this process asks for the result, or dies.
    """

    def __init__(self, work: Callable[[Iterator[Any]], Any]) -> None:
        (inbox, self._messages), (self._results, outbox) = Pipe(duplex=False), Pipe(duplex=False)
        self._pid = os.fork()
        if not self._pid:
            try:
                for number in (signal.SIGINT, signal.SIGTERM):
                    signal.signal(number, signal.SIG_IGN)
                self._messages.close()
                self._results.close()
                outbox.send(work(iter(inbox.recv, None)))
            finally:
                os._exit(0)  # The parent's clean-up is not the child's to run.
        inbox.close()
        outbox.close()

    def send(self, message: Any) -> None:
        """Passes a message on, unless the child has ended."""
        with suppress(BrokenPipeError):
            self._messages.send(message)

    def result(self) -> Any:
        """Waits for what `work` returns. None if it raised, or was killed."""
        try:
            self.send(None)
            return self._results.recv()
        except EOFError, OSError:
            return None
        finally:
            self.kill()

    def kill(self) -> None:
        """Ends the child at once, if it has not been ended before."""
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
            self._pid = 0
            self._messages.close()
            self._results.close()
