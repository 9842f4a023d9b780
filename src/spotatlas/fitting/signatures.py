"""The stages that write signatures.csv."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from spotatlas.atlas.reader import AtlasFile
from spotatlas.config import Genes, Reference
from spotatlas.core.errors import UserError
from spotatlas.core.files import atomic
from spotatlas.core.logs import log
from spotatlas.core.reading import reading_back
from spotatlas.core.receipts import write_receipt
from spotatlas.core.stage import stage
from spotatlas.engine.interface import Hardware
from spotatlas.fitting.checkpoints import checkpoint_file
from spotatlas.inputs.reference.summary import ReferenceSummary, load_reference_cells
from spotatlas.inputs.tables.signature_table import read_signatures, write_signatures
from spotatlas.model.tuned.batches import BatchEffects
from spotatlas.plan.schema import Plan


@stage
def take_signatures(*, plan: Path, summary: list[Path], signatures: Path, receipt: Path) -> None:
    """Those that need no training: the cluster means, the extended atlas's or the user's own."""
    made = Plan.load(plan)
    if summary:
        cells = ReferenceSummary.load(summary[0])
        table = _table(cells.cluster_means(), cells)
    else:
        table = AtlasFile(made.extends).signatures if made.extends else read_signatures(made.reference)
    write_signatures(table, signatures)
    write_receipt(receipt, signatures, made.signatures_fingerprint)


@stage
def fit_reference(
    *,
    plan: Path,
    summary: list[Path],
    signatures: Path,
    receipt: Path,
    reference: Reference,
    genes: Genes,
    checkpoints: Path,
    hardware: Hardware,
) -> None:
    made, cells = Plan.load(plan), ReferenceSummary.load(summary[0])
    if made.signature_origin.is_direct:
        values = BatchEffects.fit(cells.groups, cells.n_cells, cells.sums).signatures(cells.n_cells, cells.sums)
    else:
        done = checkpoint_file(checkpoints, cells.fingerprint(), made.signature_origin.method, str(made.seed))
        values = _kept(done, lambda: _regress(cells, reference, genes, hardware, made.seed))
    write_signatures(_table(values, cells), signatures)
    write_receipt(receipt, signatures, made.signatures_fingerprint)


def _kept(done: Path, regress: Callable[[], np.ndarray]) -> np.ndarray:
    """Types x genes, from this checkpoint, which is made if it is missing or damaged. An .npz has a checksum."""
    if done.exists():
        try:
            with reading_back(done), done.open("rb") as stream, np.load(stream) as stored:
                values = stored["values"]
            log.info("These cells were fitted with these settings before: reusing %s", done)
            return values
        except UserError:
            log.warning("Training afresh, as the checkpoint %s is damaged.", done)
    values = regress()
    with atomic(done) as partial:
        np.savez(partial, values=values)
    return values


def _regress(cells: ReferenceSummary, reference: Reference, genes: Genes, hardware: Hardware, seed: int) -> np.ndarray:
    if reference.method == "cell2location":
        from spotatlas.engine.stock import fit_stock_regression

        return fit_stock_regression(load_reference_cells(reference, genes, cells.spared), hardware=hardware, seed=seed)
    from spotatlas.engine.regression import fit_regression

    return fit_regression(cells, start=cells.cluster_means(), hardware=hardware, seed=seed)


def _table(values: np.ndarray, cells: ReferenceSummary) -> pd.DataFrame:
    """Genes x types, from types x genes."""
    return pd.DataFrame(values.T.astype(np.float32), index=cells.genes["name"], columns=cells.cell_types)
