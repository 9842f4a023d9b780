"""What the plan needs to know of the signatures, before they exist."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from spotatlas.atlas.format import SignatureOrigin
from spotatlas.config import Genes, Reference
from spotatlas.core.digests import digest
from spotatlas.core.errors import UserError
from spotatlas.core.messages import listing
from spotatlas.inputs.reference.summary import ReferenceSummary
from spotatlas.inputs.tables.signature_table import signature_genes, signatures_and_notes


@dataclass(frozen=True)
class ReferenceOverview:
    file: str
    cell_types: list[str]
    genes: pd.DataFrame
    levels: np.ndarray  # genes x types: the signatures, or the cluster means that they will start from
    origin: SignatureOrigin
    values_fingerprint: str  # of all that decides the signatures' values, and not of their names
    removed_genes: dict[str, int] = field(default_factory=dict)
    left_out_types: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def of_table(cls, file: str, table: pd.DataFrame, origin: SignatureOrigin) -> Self:
        return cls(
            file, list(table.columns), signature_genes(table), table.to_numpy(), origin, digest(table.to_numpy())
        )

    @classmethod
    def of_given(cls, reference: Reference) -> Self:
        file = str(reference.signatures)
        table, notes = signatures_and_notes(file)
        if named := [name for name in [*reference.rename_types, *reference.exclude_types] if name in table]:
            notes.append(
                f"{file}: the type {listing(named)} is used as it is, since reference.rename_types and exclude_types "
                "apply only to the cells of reference.path. Rename or delete its column."
            )
        return replace(cls.of_table(file, table, SignatureOrigin(method="given")), warnings=notes)

    @classmethod
    def of_cells(cls, summary_file: Path, reference: Reference, genes: Genes, *, seed: int) -> Self:
        summary, method = ReferenceSummary.load(summary_file), reference.method
        gene_filter, is_tuned = genes.model_dump(exclude={"exclude"}), summary.spared is not None
        is_direct = is_tuned and method == "regression"
        return cls(
            str(reference.path),
            summary.cell_types,
            summary.genes,
            summary.cluster_means().T,
            SignatureOrigin.estimated(method, reference.batch, reference.covariates, gene_filter).model_copy(
                update={"drops_noisy": is_tuned, "spares_panel": bool(summary.spared), "is_direct": is_direct}
            ),
            digest(summary.cluster_means())
            if method == "means" and not is_tuned
            else digest(summary.fingerprint(), method, seed, is_direct),
            summary.removed_genes,
            summary.left_out_types,
            summary.warnings,
        )

    def levels_of(self, names: list[str]) -> np.ndarray:
        return self.levels[pd.Index(self.genes["name"]).get_indexer(names)]

    def refuse_silent_types(self, names: list[str], assay: str) -> None:
        """Nothing in the counts could tell how much there is of a type that has none of these genes."""
        # The fits hold the signatures in single precision.
        silent = np.array(self.cell_types)[~self.levels_of(names).astype(np.float32).any(axis=0)]
        if len(silent):
            given = self.origin.method == "given"
            raise UserError(
                f"{self.file}: the type {listing(silent, most=30)} is zero for all {len(names):,} genes shared "
                f"with the sections of assay '{assay}', so it cannot be mapped. "
                + ("Delete its column." if given else "Add it to reference.exclude_types.")
            )

    @property
    def shares_a_total(self) -> bool:
        """Whether a table has lost how much RNA a cell of each type holds. The margin is for rounded values."""
        totals = self.levels.sum(axis=0, dtype=np.float64)
        return self.origin.method in ("given", "unknown") and bool(np.ptp(totals) < 0.01 * totals.mean())

    @property
    def fingerprint(self) -> str:
        return digest(self.values_fingerprint, self.cell_types, self.genes["name"].tolist())
