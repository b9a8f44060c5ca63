"""One long task at a time, run as other programs so that the UI never waits."""

import re
import subprocess
import threading
from collections.abc import Callable, Sequence

import bpy

from sim2real_core.wire.local import child_environment

from .connection import connection


class Task:
    """Runs titled commands in turn. `poll`, on the main thread, then calls `finish` with whether all went well."""

    current: "Task | None" = None

    def __init__(self, steps: Sequence[tuple[str, Sequence[object]]], finish: Callable[[bool], None]) -> None:
        self.progress, self.error = steps[0][0], ""
        self._finish, self._cancelled = finish, False
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._run, args=(steps,), daemon=True)
        Task.current, connection.error = self, ""
        self._thread.start()

    def _run(self, steps: Sequence[tuple[str, Sequence[object]]]) -> None:
        for title, command in steps:
            self.progress, last_words = title, ""
            try:
                with self._lock:
                    if self._cancelled:
                        return
                    self._process = subprocess.Popen(
                        [str(part) for part in command],
                        stdin=subprocess.DEVNULL,
                        stdout=subprocess.PIPE,
                        stderr=subprocess.STDOUT,
                        env=child_environment(),
                        encoding="utf-8",
                        errors="replace",
                        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
                    )
            except OSError as error:
                self.error = f"{title}: {error}"
                return
            with self._process as process:
                for line in filter(None, map(str.strip, process.stdout or ())):
                    if "error" in line.lower() or "error" not in last_words.lower():
                        last_words = line
                    if bar := re.search(r"(\d+%)\|.*\|\s*(?:.*, (\S+ left))?", line):
                        self.progress = ", ".join(filter(None, (title, *bar.groups())))
            if process.returncode:
                self.error = "" if self._cancelled else f"{title} failed: {last_words}"
                return

    def cancel(self) -> None:
        with self._lock:
            self._cancelled = True
            if self._process:
                self._process.kill()

    def poll(self, *, wait: bool = False) -> None:
        self._thread.join(None if wait else 0)
        if not self._thread.is_alive():
            Task.current, connection.error = None, self.error
            self._finish(not (self.error or self._cancelled))


def launch(operator: bpy.types.Operator, task: Task) -> set[str]:
    """What an operator returns for `task`. Without a UI there are no timers, so it waits."""
    if bpy.app.background:
        task.poll(wait=True)
        if task.error:
            operator.report({"ERROR"}, task.error)
            return {"CANCELLED"}
    return {"FINISHED"}
