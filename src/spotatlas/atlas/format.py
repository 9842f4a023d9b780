"""The format of atlas.h5ad: its names, and the fitted models that it carries in `uns`."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field
from pydantic.dataclasses import dataclass

from spotatlas.core.lognormal import LogNormal

FORMAT_VERSION = 1
SUMMARIES = ("means", "stds", "q05", "q50", "q95")
UNKNOWN_COLUMNS = ["name", "share", "genes", "nearest_type", "is_lower_bound"]
INTERVAL_KEYS = ("proportions_low", "proportions_high")


def abundance_key(summary: str) -> str:
    return f"{summary}_cell_abundance_w_sf"


def storage_keys(names: Iterable[str]) -> list[str]:
    """Distinct names that HDF5 and anndata accept. A name that they accept already stays as it is."""
    names = list(names)
    unsafe = re.compile(r"/|^\.$|^(?=_index$)")
    taken = {name for name in names if not unsafe.search(name)}
    keys = []
    for name in names:
        key = unsafe.sub("_", name)
        if key != name:
            while key in taken:
                key += "_"
            taken.add(key)
        keys.append(key)
    return keys


class SignatureOrigin(BaseModel):
    """How the signatures were made."""

    method: str  # a value of `reference.method`; `given` for a table, `unknown` if an atlas did not record it
    effects: list[str] = []  # the reference's columns that were regressed out
    gene_filter: dict[str, float] = {}
    drops_noisy: bool = False  # the filter also asked for enough counts in some type
    spares_panel: bool = False  # the filter let genes through because the sections express them
    is_direct: bool = False  # the regression was the tuned priors', and not cell2location's

    @classmethod
    def estimated(cls, method: str, batch: str | None, covariates: Iterable[str], genes: Mapping[str, Any]) -> Self:
        effects = [name for name in (batch, *covariates) if name and method != "means"]
        return cls(method=method, effects=effects, gene_filter={key: float(value) for key, value in genes.items()})


class HowTrained(BaseModel):
    """What a model's fits were given and did. The methods text is written from this."""

    engine: str
    seed: int
    priors: Literal["cell2location", "tuned"] = "cell2location"
    detection_alpha: list[float]  # for each of the model's sections
    shares_globals: bool  # between chunks
    is_extension: bool  # its gene parameters are an earlier model's
    steps: int | None = None  # of its longest fit; None if the atlas did not record it
    converged: bool | None = None  # all its fits; None if that was not recorded
    held_background: bool = False  # whether the background's prior was fixed; also False if that was not recorded
    nuclei_error: float | None = None  # None if no spot had a count
    versions: dict[str, str]


@dataclass(frozen=True, config=ConfigDict(arbitrary_types_allowed=True))
class FittedModel:
    """All of a fit but its spots. Chunks that share their globals have one model between them.

    It validates its fields, and so turns what `uns` gives back into their types.
    """

    assay: str
    chunks: list[str]
    sections: list[str]  # the rows of the section sites
    genes: list[str]
    priors: dict[str, float]
    cells_factor: float  # turns abundance into cells, in sections that have no number of their own
    sites: dict[str, LogNormal]
    training: HowTrained
    tuned: dict[str, Any] = Field(default_factory=dict)  # a `TunedModel`, and what the merge learnt beside it

    def to_uns(self) -> dict[str, Any]:
        return vars(self) | {
            "sites": {name: site._asdict() for name, site in self.sites.items()},
            "training": self.training.model_dump(exclude_none=True),
        }
