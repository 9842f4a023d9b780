"""The nuclei that were counted in the images, for the reader to judge."""

from pathlib import Path

import numpy as np

from spotatlas.nuclei.record import ImageNuclei, SectionNuclei

_SHOWN_SECTIONS = 6  # their crops take about 0.4 MB


def counted_sections(found: list[Path]) -> dict[str, SectionNuclei]:
    """Only a few keep their crops: from the section with the fewest nuclei to that with the most."""
    sections = ImageNuclei.load(found[0]).sections if found else {}
    by_mean = sorted(sections, key=lambda name: sections[name].mean)
    shown = np.linspace(0, len(by_mean) - 1, min(len(by_mean), _SHOWN_SECTIONS)).round().astype(int)
    for name in set(sections) - {by_mean[rank] for rank in shown}:
        sections[name].crops = []
    return sections
