"""How often each job has run out of memory or time since it last finished."""

from pathlib import Path

from spotatlas.core.files import read_json, write_json
from spotatlas.runtime.slurm.queue import Ending


class Shortages:
    """Kept in a file, so that running the workflow again goes on from the largest request and not the first."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._endings: dict[str, list[str]] = read_json(file) if file.exists() else {}

    def count(self, job: str, shortage: Ending) -> int:
        return self._endings.get(job, []).count(shortage.name)

    def note(self, job: str, ending: Ending) -> None:
        if ending in (Ending.OUT_OF_MEMORY, Ending.TIMEOUT):
            self._endings.setdefault(job, []).append(ending.name)
        elif ending != Ending.COMPLETED or not self._endings.pop(job, None):
            return
        write_json(self._file, self._endings)
