"""Whether an assay's sections get a large background, under cell2location's priors."""

from collections.abc import Iterable

import numpy as np

from spotatlas.core.threads import in_threads
from spotatlas.engine.interface import CountSource
from spotatlas.model.cell2location_background import MOST_MISFIT, misfit


def needs_large_background(sections: Iterable[CountSource], signatures: np.ndarray) -> bool:
    """Give it all of the assay's spots. It draws nothing at random, so every chunk on every machine gets one answer."""
    if len(sections := list(sections)) == 1:
        return False
    totals = in_threads(lambda section: sum(np.ones(block.shape[0]) @ block for block in section.blocks()), sections)
    return misfit(np.array(list(totals)), np.array([len(section) for section in sections]), signatures) > MOST_MISFIT
