"""Snakemake deletes a job's outputs before it runs again, so training is also kept in a folder of checkpoints.

Each is named after its problem, the model's version and the engine's code, so none can be stale.
"""

from pathlib import Path

from spotatlas.core.digests import digest
from spotatlas.core.errors import UserError
from spotatlas.core.logs import log
from spotatlas.engine.fit import Fit
from spotatlas.engine.interface import Hardware, Problem, engine_fingerprint, load_engine
from spotatlas.model.versions import MODEL_VERSIONS, VERSION_KEY


def checkpoint_file(folder: Path, *made_from: str) -> Path:
    return folder / f"fit-{digest(engine_fingerprint(), made_from)}.npz"


def train(problem: Problem, engine: str, hardware: Hardware, checkpoints: Path) -> Fit:
    """Solve the problem, unless that was done before."""
    version = str(MODEL_VERSIONS["cell2location"])
    done = checkpoint_file(checkpoints, engine, version, problem.fingerprint())
    if done.exists():
        try:
            fit = Fit.load(done)
            log.info("These counts were fitted with these settings before: reusing %s", done)
            return fit
        except UserError:
            log.warning("Training afresh, as the checkpoint %s is damaged.", done)
    fit = load_engine(engine)(problem, hardware, done.with_suffix(".pt"))
    fit.record.versions[VERSION_KEY] = version
    fit.save(done)
    done.with_suffix(".pt").unlink(missing_ok=True)
    return fit
