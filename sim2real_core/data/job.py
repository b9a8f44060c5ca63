"""Translating a file, or a folder into a drop-in replacement for it."""

import errno
import logging
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from sim2real_core.controls import Controls, Look
from sim2real_core.data import manifest
from sim2real_core.data.images import IMAGE_SUFFIXES, ImageFile, read_image
from sim2real_core.data.layout import Entry
from sim2real_core.data.names import VIDEO_SUFFIXES, natural_order
from sim2real_core.errors import Sim2RealError
from sim2real_core.files import atomic, exclusive
from sim2real_core.threads import read_ahead
from sim2real_core.translator import Translator

log = logging.getLogger(__name__)


@dataclass
class _Task:
    """One file on its way through reading, translating and writing."""

    source: Path
    target: Path
    translate: bool
    controls: Controls
    image: ImageFile | None = None
    layers: list[np.ndarray] = field(default_factory=list)
    outcome: str = "copied"
    error: str | None = None

    def size(self) -> int:
        return 2 * sum(layer.nbytes for layer in self.layers)

    def attempt(self, stage: "Callable[[_Task], None]") -> "_Task":
        """A fault in this file is kept, so that the others go on. A full disk would fail them all."""
        try:
            if self.error is None:
                stage(self)
        except Sim2RealError as error:
            self.error = (
                str(error) if str(error).startswith((str(self.source), str(self.target))) else f"{self.source}: {error}"
            )
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EROFS):
                raise
            self.error = f"{self.source} to {self.target}: {error}"
        return self


class Job:
    """With `sequence`, the frames in each folder share the look of its first, as those of a video always do."""

    def __init__(
        self, translator: Translator, controls: Controls, *, sequence: bool = False, overwrite: bool = False
    ) -> None:
        translator.check(controls)
        self.translator, self.controls, self.sequence, self.overwrite = translator, controls, sequence, overwrite

    def file(self, source: Path, target: Path) -> Look:
        """Returns the look that it was given."""
        kinds = VIDEO_SUFFIXES if source.suffix.lower() in VIDEO_SUFFIXES else IMAGE_SUFFIXES
        if target.suffix.lower() not in kinds:
            raise Sim2RealError(f"{target}: the output's name must end in one of {' '.join(sorted(kinds))}")
        if target.exists() and target.samefile(source):
            raise Sim2RealError(f"{target}: is the input, and originals are never overwritten")
        if target.exists() and not self.overwrite:
            raise Sim2RealError(f"{target}: already exists; pass --overwrite to replace it")
        task = _Task(source, target, True, self.controls).attempt(self._read).attempt(self._translate)
        if task.error is None and task.outcome != "translated":
            raise Sim2RealError(
                f"{source}: {'has no colour channels' if task.outcome == 'copied' else 'is translated already'}"
            )
        if task.attempt(self._write).error:
            raise Sim2RealError(task.error)
        return dict(task.controls.look)

    def folder(self, source: Path, target: Path, entries: Sequence[Entry]) -> Counter[str]:
        """Returns how many files had each outcome. Those that `failed` have been logged."""
        _check_apart(source, target, entries)
        settings = {"model": self.translator.digest, **asdict(self.controls), "--video": self.sequence}
        with exclusive(target):
            todo = manifest.begin(source, target, entries, settings, self.overwrite)
            frames = [entry.path for entry in entries if self.sequence and entry.role == "translate" and entry.is_image]
            held = self._first_looks(source, frames)
            outcomes = Counter({"done before": len(entries) - len(todo)})
            tasks = (
                _Task(source / e.path, target / e.path, e.role == "translate", held.get(e.path.parent, self.controls))
                for e in todo
            )
            with tqdm(total=sum(entry.role == "translate" for entry in todo), unit="file", disable=None) as bar:
                for task in self._pipeline(tasks):
                    outcomes["failed" if task.error else task.outcome] += 1
                    bar.update(task.translate)
                    if task.error:
                        log.error("%s", task.error)
        return +outcomes

    def _pipeline(self, tasks: Iterator[_Task]) -> Iterator[_Task]:
        """The model runs in this thread, while others read ahead of it and write behind it."""
        read = read_ahead(partial(_Task.attempt, stage=self._read), tasks, _Task.size)
        translated = (task.attempt(self._translate) for task in read)
        return read_ahead(partial(_Task.attempt, stage=self._write), translated, _Task.size)

    def _first_looks(self, source: Path, frames: Sequence[Path]) -> dict[Path, Controls]:
        held: dict[Path, Controls] = {}
        for frame in sorted(frames, key=natural_order):
            if frame.parent not in held:
                with suppress(Sim2RealError, IndexError):  # a broken frame is reported in its turn
                    held[frame.parent] = self.translator.complete(read_image(source / frame).layers[0], self.controls)
        return held

    def _read(self, task: _Task) -> None:
        if task.translate and task.source.suffix.lower() in IMAGE_SUFFIXES:
            task.image = read_image(task.source)
            if task.image.translated:
                task.outcome = "translated already, so copied"
            else:
                task.layers = task.image.layers

    def _translate(self, task: _Task) -> None:
        def translate(frame: np.ndarray) -> np.ndarray:
            """A file's first frame or layer sets the look for the rest."""
            task.controls = self.translator.complete(frame, task.controls)
            return self.translator.translate(frame, task.controls)

        if task.layers:
            task.layers, task.outcome = [translate(layer) for layer in task.layers], "translated"
        elif task.translate and task.image is None:
            from sim2real_core.data.video import translate_video

            fresh = translate_video(task.source, task.target, translate, self.translator.digest)
            task.outcome = "translated" if fresh else "translated already, so copied"

    def _write(self, task: _Task) -> None:
        if task.outcome != "translated":
            with atomic(task.target) as partial_file:
                shutil.copyfile(task.source, partial_file)
        elif task.image:
            task.image.write(task.target, task.layers, self.translator.digest)


def _check_apart(source: Path, target: Path, entries: Sequence[Entry]) -> None:
    """Links are followed, since one on either side can lead back to the other."""
    folders = {entry.path.parent for entry in entries} | {Path()}
    inputs = {(source / folder).resolve() for folder in folders}
    outputs = {(target / folder).resolve() for folder in folders}
    if any(inputs & {folder, *folder.parents} for folder in outputs):
        raise Sim2RealError(f"{target}: is inside the input {source}; choose a folder outside it")
    if any((source / entry.path).resolve().is_relative_to(target.resolve()) for entry in entries):
        raise Sim2RealError(f"{target}: holds the input {source}; choose a separate folder")
