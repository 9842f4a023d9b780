"""What the plan needs to know of the signatures, before they exist."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import pandas as pd

from spotatlas.atlas.format import SignatureOrigin
from spotatlas.config import Genes, Reference
from spotatlas.core.digests import digest
from spotatlas.inputs.reference.summary import ReferenceSummary
from spotatlas.inputs.tables.signature_table import signature_genes


@dataclass(frozen=True)
class ReferenceOverview:
    file: str
    cell_types: list[str]
    genes: pd.DataFrame
    origin: SignatureOrigin
    values_fingerprint: str  # of all that decides the signatures' values, and not of their names
    removed_genes: dict[str, int] = field(default_factory=dict)
    left_out_types: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def of_table(cls, file: str, table: pd.DataFrame, origin: SignatureOrigin) -> Self:
        return cls(file, list(table.columns), signature_genes(table), origin, digest(table.to_numpy()))

    @classmethod
    def of_cells(cls, summary_file: Path, reference: Reference, genes: Genes, *, seed: int) -> Self:
        summary, method = ReferenceSummary.load(summary_file), reference.method
        return cls(
            str(reference.path),
            summary.cell_types,
            summary.genes,
            SignatureOrigin.estimated(method, reference.batch, reference.covariates, genes.model_dump()),
            digest(summary.cluster_means()) if method == "means" else digest(summary.fingerprint(), method, seed),
            summary.removed_genes,
            summary.left_out_types,
            summary.warnings,
        )

    @property
    def fingerprint(self) -> str:
        return digest(self.values_fingerprint, self.cell_types, self.genes["name"].tolist())
