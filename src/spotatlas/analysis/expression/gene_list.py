"""Every gene that any section has, however each section spells it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Self

import numpy as np
import pandas as pd

from spotatlas.inputs.genes.names import shown_names, unambiguous
from spotatlas.inputs.genes.spelling import as_r_spells, undecorated

_Panel = tuple[tuple[str, ...], tuple[str, ...]]  # a section's symbols and IDs


@dataclass(frozen=True)
class GeneList:
    names: np.ndarray
    keys: pd.Index
    by_id: bool  # only if all sections have IDs

    @classmethod
    def of(cls, sections: Iterable[pd.DataFrame]) -> Self:
        """Each has the `symbol` and `id` of a section's genes. A gene is shown as the first that has it spells it."""
        genes, by_id = pd.DataFrame(), True
        for panel, _ in groupby(map(_panel, sections)):
            own = _spelt(panel)
            by_id = by_id and (own["id"] != "").mean() > 0.5
            genes = pd.concat([genes, own]).drop_duplicates()
        genes = genes.assign(key=_keys(genes, by_id)).query("key != ''").drop_duplicates("key")
        return cls(shown_names(genes).to_numpy(object), pd.Index(genes["key"]), by_id)

    def places(self, genes: pd.DataFrame) -> np.ndarray:
        """Of a section's genes in the list, or -1 for one whose name is repeated."""
        return self.keys.get_indexer(_keys(_spelt(_panel(genes)), self.by_id))


def _panel(genes: pd.DataFrame) -> _Panel:
    return tuple(genes["symbol"].tolist()), tuple(genes["id"].tolist())


@lru_cache(maxsize=1)  # most sections have the genes of the one before
def _spelt(panel: _Panel) -> pd.DataFrame:
    """With `plain`: the symbol as it is after any tool's changes, unless another symbol then becomes the same."""
    genes = unambiguous(pd.DataFrame({"symbol": panel[0], "id": panel[1]}))
    plain = pd.Series([as_r_spells(symbol) for symbol in undecorated(genes["symbol"].tolist())], genes.index, object)
    return genes.assign(plain=plain.mask(plain.duplicated(keep=False), genes["symbol"]))


def _keys(genes: pd.DataFrame, by_id: bool) -> np.ndarray:
    first, second = (genes["id"], genes["plain"]) if by_id else (genes["plain"], genes["id"])
    return np.where(first != "", first, second)
