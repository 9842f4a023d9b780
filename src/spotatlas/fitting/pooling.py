"""Join the chunks' estimates of the shared parameters. Each was made as if its chunk were the whole assay."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from spotatlas.core.lognormal import LogNormal
from spotatlas.engine.fit import SECTION_SITES, Fit
from spotatlas.model.cell2location import SHARED
from spotatlas.plan.selection import Selection


def pooled_sites(selection: Selection, files: Mapping[str, Path]) -> dict[str, LogNormal]:
    """`files` has one assay's fits by chunk. The result has the first one's sections, which are all."""
    estimates = [Fit.load(file).shared_sites() for file in files.values()]
    sections = [pd.Index(selection.sections_in(chunk, with_seam=False)) for chunk in files]
    rows = np.array([own.get_indexer(sections[0]) for own in sections]).T  # section x chunk; -1 if it has no spot there
    pooled = {}
    for name in estimates[0]:
        sites = [each[name] for each in estimates]
        if name in SECTION_SITES:
            parts = [
                _pool(name, [site.rows(row) for site, row in zip(sites, own, strict=True) if row >= 0]) for own in rows
            ]
            pooled[name] = LogNormal(*map(np.stack, zip(*parts, strict=True)))
        else:
            pooled[name] = _pool(name, sites)
    return pooled


def _pool(name: str, sites: list[LogNormal]) -> LogNormal:
    stacked = np.array(sites, np.float64)
    if (stacked == stacked[0]).all():  # one estimate, or a site that was held fixed
        return sites[0]
    return LogNormal(*np.array(SHARED[name].pool(LogNormal(stacked[:, 0], stacked[:, 1])), np.float32))
