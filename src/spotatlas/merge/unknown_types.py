"""Describe the populations that the reference lacks."""

import numpy as np
import pandas as pd

from spotatlas.atlas.format import UNKNOWN_COLUMNS
from spotatlas.inputs.genes.names import is_unsteady, shown_names
from spotatlas.inputs.tables.signature_table import signature_genes
from spotatlas.model.tuned.learning import Components
from spotatlas.model.tuned.likelihood import shares_of
from spotatlas.model.tuned.parameters import TunedModel

_GENES = 12


def describe_unknown(found: TunedModel | Components, signatures: pd.DataFrame, shares: np.ndarray) -> pd.DataFrame:
    """A row for each, still without its name. `signatures` has the genes of the profiles."""
    n_types, genes, profiles = signatures.shape[1], signature_genes(signatures), found.profiles
    # The lower of the two: the fit may have scaled a missing type's genes up in a type that has a trace of them.
    rivals = np.minimum(profiles[:n_types].max(axis=0), 3 * shares_of(signatures.to_numpy().T).max(axis=0))
    own = profiles[n_types:] * ~is_unsteady(genes)
    best = np.argsort(-np.sqrt(own) * np.log((own + 1e-5) / (rivals + 1e-5)), axis=1)[:, :_GENES]
    marked_by = [", ".join(symbols) for symbols in shown_names(genes).to_numpy()[best]]
    rows = zip(shares, marked_by, signatures.columns[found.nearest_types], found.is_lower_bound, strict=True)
    return pd.DataFrame(rows, columns=UNKNOWN_COLUMNS[1:])


def named(tables: list[pd.DataFrame]) -> pd.DataFrame:
    rows = [row for table in tables for row in table.to_dict("records")]
    table = pd.DataFrame(rows, columns=UNKNOWN_COLUMNS).astype({"share": float, "is_lower_bound": bool})
    return table.assign(name=pd.Series([f"unknown_{number + 1}" for number in range(len(rows))], dtype=object))
