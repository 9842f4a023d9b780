"""Join the chunks' estimates of the shared parameters. Each was made as if its chunk were the whole assay."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from spotatlas.core.lognormal import LogNormal
from spotatlas.engine.fit import SECTION_SITES, Fit
from spotatlas.plan.selection import Selection


def pooled_sites(selection: Selection, files: Mapping[str, Path]) -> dict[str, LogNormal]:
    """`files` has one assay's fits by chunk. The result has the first one's sections, which are all."""
    estimates = [Fit.load(file).shared_sites() for file in files.values()]
    sections = [pd.Index(selection.sections_in(chunk, with_seam=False)) for chunk in files]
    rows = np.array([own.get_indexer(sections[0]) for own in sections]).T  # section x chunk; -1 if it has no spot there
    pooled = {}
    for name in estimates[0]:
        sites, rule = [each[name] for each in estimates], _RULES.get(name, _geometric_mean)
        if name in SECTION_SITES:
            parts = [
                _pool(rule, [site.rows(row) for site, row in zip(sites, own, strict=True) if row >= 0]) for own in rows
            ]
            pooled[name] = LogNormal(*map(np.stack, zip(*parts, strict=True)))
        else:
            pooled[name] = _pool(rule, sites)
    return pooled


def _pool(rule: Callable[[LogNormal], LogNormal], sites: list[LogNormal]) -> LogNormal:
    stacked = np.array(sites, np.float64)
    if (stacked == stacked[0]).all():  # one estimate, or a site that was held fixed
        return sites[0]
    return LogNormal(*np.array(rule(LogNormal(stacked[:, 0], stacked[:, 1])), np.float32))


def _geometric_mean(sites: LogNormal) -> LogNormal:
    """Also for the groups of types. That evens out a group that one chunk's few spots have made their own."""
    return LogNormal(sites.loc.mean(axis=0), sites.scale.mean(axis=0))


def _root_mean_square(sites: LogNormal) -> LogNormal:
    """This site's square is a variance."""
    return LogNormal(np.log(np.exp(2 * sites.loc).mean(axis=0)) / 2, sites.scale.mean(axis=0))


def _usual_background(sites: LogNormal) -> LogNormal:
    """A section's background ends either near nothing or large, so its total is the chunks' median."""
    means = sites.mean().clip(1e-30)
    totals = means.sum(axis=1, keepdims=True)
    profiles = means / totals
    scale = np.average(sites.scale, axis=0, weights=profiles)
    return LogNormal(np.log(profiles.mean(axis=0) * np.median(totals)) - scale**2 / 2, scale)


_RULES = {"alpha_g_inverse": _root_mean_square, "s_g_gene_add": _usual_background}
