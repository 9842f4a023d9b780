"""Evaluate a table of the model's sites on a device."""

from collections.abc import Mapping
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from spotatlas.model.cell2location import Site

Priors = Mapping[str, tuple[Tensor, Tensor]]  # each site's Gamma shape and rate, no larger than they have to be


def priors_given(sites: Mapping[str, Site], values: Mapping[str, Any], device: torch.device) -> Priors:
    """`values` has a draw of the sites on which the priors depend, and their data."""
    known, priors = SimpleNamespace(**values), {}
    for name, site in sites.items():
        shape, rate = (each if torch.is_tensor(each) else _constant(each, device) for each in site.prior(known))
        priors[name] = shape, rate
    return priors


def prior_means(
    sites: Mapping[str, Site], values: Mapping[str, Any], sizes: Mapping[str, int], device: torch.device
) -> dict[str, Tensor]:
    """Each site's mean given its parents', where cell2location starts. `sizes` has the length of each axis."""
    means: dict[str, Tensor] = {}
    for name, site in sites.items():
        shape, rate = priors_given({name: site}, {**values, **means}, device)[name]
        means[name] = (shape / rate).expand([sizes[axis] if axis else 1 for axis in site.axes])
    return means


@lru_cache  # or every step would send it to the device
def _constant(number: float, device: torch.device) -> Tensor:
    return torch.tensor(number, dtype=torch.float32, device=device)
