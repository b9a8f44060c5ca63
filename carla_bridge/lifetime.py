"""Ending well: no sensor outlives the script, and a script that would wait for ever is interrupted."""

from __future__ import annotations

import _thread
import atexit
import logging
import signal
import threading
import time
import weakref
from typing import Any

log = logging.getLogger(__name__)

alive: dict[Any, None] = {}
"""Cameras and rigs that were not destroyed. Being here also keeps one listening after its script has let go of it."""
callbacks: weakref.WeakSet[Any] = weakref.WeakSet()
"""Those that CARLA has not yet let go of."""
_raised = threading.Event()


@atexit.register
def _destroy_all() -> None:
    for owner in list(alive):
        try:
            owner.destroy()
        except RuntimeError as error:  # how the client says that its server is gone
            log.warning("Sensors could not be destroyed: %s", error)
    # CARLA's threads release a callback some time after `stop`. Doing so while Python shuts down aborts the process.
    deadline = time.monotonic() + 1
    while callbacks and time.monotonic() < deadline:
        time.sleep(0.005)
    time.sleep(0.1)  # the thread that let go of the last one, or of the script's own, may still need the interpreter


def _interrupt_if_raised(*_: object) -> None:
    if _raised.is_set():
        _raised.clear()
        raise KeyboardInterrupt


def prepare_interrupt() -> None:
    """A shell's background jobs ignore SIGINT. They go on ignoring all but ours."""
    if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, _interrupt_if_raised)


def interrupt_main() -> None:
    _raised.set()
    if hasattr(signal, "pthread_kill"):  # only a real signal wakes a thread from `queue.get()`
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    else:
        _thread.interrupt_main()
