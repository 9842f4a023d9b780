"""Describe the populations that the reference lacks."""

import numpy as np
import pandas as pd

from spotatlas.atlas.format import UNKNOWN_COLUMNS
from spotatlas.inputs.genes.names import is_unsteady, shown_names
from spotatlas.inputs.tables.signature_table import signature_genes
from spotatlas.model.tuned.likelihood import shares_of

_GENES = 12


def describe_unknown(
    profiles: np.ndarray, nearest_types: np.ndarray, signatures: pd.DataFrame, shares: np.ndarray
) -> pd.DataFrame:
    """A row for each, still without its name.

    `profiles` has the types and then the populations, as the tissue has them, and `signatures` has the same genes.
    """
    n_types, genes = signatures.shape[1], signature_genes(signatures)
    # The lower of the two: the fit may have scaled a missing type's genes up in a type that has a trace of them.
    rivals = np.minimum(profiles[:n_types].max(axis=0), 3 * shares_of(signatures.to_numpy().T).max(axis=0))
    own = profiles[n_types:] * ~is_unsteady(genes)
    best = np.argsort(-np.sqrt(own) * np.log((own + 1e-5) / (rivals + 1e-5)), axis=1)[:, :_GENES]
    rows = [
        {"share": float(share), "genes": ", ".join(symbols), "nearest_type": signatures.columns[nearest]}
        for symbols, nearest, share in zip(shown_names(genes).to_numpy()[best], nearest_types, shares, strict=True)
    ]
    return pd.DataFrame(rows, columns=UNKNOWN_COLUMNS[1:])


def named(tables: list[pd.DataFrame]) -> pd.DataFrame:
    rows = [row for table in tables for row in table.to_dict("records")]
    table = pd.DataFrame(rows, columns=UNKNOWN_COLUMNS).astype({"share": float})
    return table.assign(name=pd.Series([f"unknown_{number + 1}" for number in range(len(rows))], dtype=object))
