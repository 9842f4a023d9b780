"""What Snakemake does not see by itself: another installation of spotatlas, a file cut short, and a fit's receipt."""

import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from snakemake.io import IOFile, ancient

import spotatlas
from spotatlas.core.digests import stamp
from spotatlas.core.errors import UserError
from spotatlas.core.files import read_json, write_text
from spotatlas.core.receipts import is_current
from spotatlas.plan.schema import Plan

# An input of every rule that does not train. It is renewed when spotatlas is, or when Snakemake's records are lost.
INSTALLATION = ".snakemake/spotatlas-installation"
InputFunction = Callable[[Any], list[str]]


class Reruns:
    """Input functions that add no input, and have a rule run again."""

    def __init__(self, workflow: Any, current_plan: Callable[[], Plan]) -> None:
        self._workflow, self._current_plan = workflow, current_plan

    def again_if(self, has_fault: Callable[[str], bool], *outputs: str) -> InputFunction:
        """If one of these outputs is faulty or lost."""

        def is_due(path: str) -> bool:
            # Behind a finished atlas, Snakemake would not miss the file, nor see any change in what it was made from.
            return has_fault(path) if Path(path).exists() else Path("results/atlas.h5ad").exists()

        def check(wildcards: Any) -> list[str]:
            self._workflow.dag.forcefiles.update(filter(is_due, outputs))
            return []

        return check

    def again_unless_current(
        self, file: str, receipt: str, fingerprint: Callable[[Plan, Any], str], benchmark: str | None = None
    ) -> InputFunction:
        """For a rule that trains. Its receipt decides, against `fingerprint(plan, wildcards)`."""

        def check(wildcards: Any) -> list[str]:
            paths = [Path(path.format(**wildcards)) for path in (receipt, file, benchmark) if path]
            if not is_current(paths[0], paths[1], fingerprint(self._current_plan(), wildcards)):
                self._workflow.dag.forcefiles.add(str(paths[1]))
            elif self._workflow.is_main_process:
                self._keep_after_upgrade([*filter(Path.exists, paths)])  # Snakemake dates a job by its benchmark too
            return []

        return ancient(check)

    def _keep_after_upgrade(self, outputs: list[Path]) -> None:
        """Do as `snakemake --touch` and `--cleanup-metadata` would, or new scripts and rules would train it again."""
        installed = Path(INSTALLATION).stat().st_mtime_ns
        if min(path.stat().st_mtime_ns for path in outputs) < installed:
            for path in outputs:
                os.utime(path, ns=(installed, installed))
                self._workflow.persistence.cleanup_metadata(IOFile(str(path)))

    def record_kept_jobs(self) -> None:
        """Give those jobs a record again, which `snakemake --report` needs."""
        persistence = self._workflow.persistence
        for job in self._workflow.dag.jobs:
            if job.output.get("receipt") and not persistence.has_metadata(job):
                self._workflow.async_run(persistence.finished(job))


def note_installation(marker: Path) -> None:
    """Rewrite the marker if the package or the workflow is another than last time."""
    package = Path(spotatlas.__file__).parent
    folders = [package, *(package / "workflow" / name for name in ("rules", "scripts", "envs"))]
    files = [path for folder in folders for path in folder.rglob("[!.]*") if "__pycache__" not in path.parts]
    now = stamp(files)
    if not marker.exists() or marker.read_text("utf-8") != now:
        write_text(marker, now)


def is_damaged(path: str) -> bool:
    """A quick look at a .json or .npz file. The stage that reads it names whatever this misses."""
    if path.endswith(".npz"):
        return not zipfile.is_zipfile(path)
    try:
        read_json(path)
    except UserError:
        return True
    return False


def store_is_damaged(index: str) -> bool:
    if is_damaged(index):
        return True
    sizes = {Path(index).with_name(entry["file"]): entry.get("bytes") for entry in read_json(index)["sections"]}
    return any(not path.exists() or path.stat().st_size != size for path, size in sizes.items())
