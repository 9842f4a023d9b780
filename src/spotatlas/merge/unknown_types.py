"""Describe the populations that the reference lacks."""

import numpy as np
import pandas as pd

from spotatlas.atlas.format import UNKNOWN_COLUMNS
from spotatlas.inputs.genes.names import shown_names
from spotatlas.inputs.tables.signature_table import signature_genes
from spotatlas.model.tuned.genes import UNSTEADY
from spotatlas.model.tuned.likelihood import shares_of

_GENES = 12


def describe_unknown(
    profiles: np.ndarray, nearest_types: np.ndarray, signatures: pd.DataFrame, shares: np.ndarray
) -> pd.DataFrame:
    """A row for each, still without its name.

    `profiles` has the types and then the populations, as the tissue has them, and `signatures` has the same genes.
    """
    n_types, symbols = signatures.shape[1], shown_names(signature_genes(signatures))
    # The lower of the two: the fit may have scaled a missing type's genes up in a type that has a trace of them.
    rivals = np.minimum(profiles[:n_types].max(axis=0), 3 * shares_of(signatures.to_numpy().T).max(axis=0))
    own = profiles[n_types:] * ~symbols.str.fullmatch(UNSTEADY, case=False)
    best_genes = np.argsort(-np.sqrt(own) * np.log((own + 1e-5) / (rivals + 1e-5)), axis=1)[:, :_GENES]
    rows = [
        {"share": float(share), "genes": ", ".join(symbols[genes]), "nearest_type": signatures.columns[nearest]}
        for genes, nearest, share in zip(best_genes, nearest_types, shares, strict=True)
    ]
    return pd.DataFrame(rows, columns=UNKNOWN_COLUMNS[1:])


def named(tables: list[pd.DataFrame]) -> pd.DataFrame:
    rows = [row for table in tables for row in table.to_dict("records")]
    table = pd.DataFrame(rows, columns=UNKNOWN_COLUMNS).astype({"share": float})
    return table.assign(name=pd.Series([f"unknown_{number + 1}" for number in range(len(rows))], dtype=object))
