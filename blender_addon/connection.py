"""The one worker that serves a whole Blender run, and what the panel shows of it."""

from pathlib import Path
from typing import Any

from sim2real_core.wire import Client, LocalWorker, WorkerDead

from .settings import WorkerChoice, worker_choice


class Connection:
    def __init__(self) -> None:
        self.status = "Starts with the first render"
        self.error = ""
        self.look: dict[str, float] = {}
        """The last frame's edit parameters."""
        self._choice: WorkerChoice | None = None
        self._local: LocalWorker | None = None
        self._client: Client | None = None

    def start(self) -> None:
        """Does not wait, so a local worker loads while Blender renders."""
        if (choice := worker_choice()) != self._choice:
            self.close()
            self._local = None if choice.address else LocalWorker(choice.python)
            self._choice, self.status = choice, "Starting"

    def translate(self, path: Path, suffix: str, settings: dict[str, Any]) -> bytes:
        """The twin of a file. A local worker that has died is started again, once."""
        data = path.read_bytes()
        try:
            return self._translate(data, suffix, settings)
        except WorkerDead:
            if worker_choice().address:
                raise
            return self._translate(data, suffix, settings)

    def close(self) -> None:
        if owner := self._client or self._local:
            owner.close()
        self._choice = self._local = self._client = None
        self.status = "Not running"

    def _translate(self, data: bytes, suffix: str, settings: dict[str, Any]) -> bytes:
        try:
            self.start()
            assert self._choice
            if self._client is None:
                keys = None if self._local else self._choice.keys
                self._client = Client(self._local or self._choice.address, keys=keys, timeout=30)
                self.status = f"{'Local' if self._local else 'Remote'}, on {self._client.status()['device']}"
            result = self._client.translate_file(data, suffix, stream="blender", **settings)
        except WorkerDead:
            self.close()
            raise
        self.look = result.look
        return result.data


connection = Connection()
