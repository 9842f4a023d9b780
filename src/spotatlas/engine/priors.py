"""What `mapping.priors` changes in cell2location's model. docs/method.md says why."""

from dataclasses import dataclass
from typing import Any, Self

# The model's guide fits a small Gamma shape badly, so a fit spreads cells over types that are not there. A prior that
# expects this share of the cells pulls the other way.
_SHARE_OF_CELLS = 0.01
_NO_BACKGROUND = 1e6  # a gene then gets a background only if no type can account for it
_MOST_PURITY, _PURITY_OF_ONE_CELL = 4.0, 120


@dataclass(frozen=True)
class Hyperpriors:
    """The defaults are cell2location's."""

    cells: float
    certainty: float = 1.0
    sharpness: float = 5.0
    background_rate: float = 100.0
    purity: float = 0.0

    @classmethod
    def named(cls, priors: str, cells_per_spot: float) -> Self:
        cells = float(cells_per_spot)
        if priors == "cell2location":
            return cls(cells)
        purity = min(_MOST_PURITY, _PURITY_OF_ONE_CELL / cells**2)  # few cells can be of few types
        return cls(cells * _SHARE_OF_CELLS, 1 / _SHARE_OF_CELLS, 1.0, _NO_BACKGROUND, purity)

    def stock_arguments(self) -> dict[str, Any]:
        """Only those that differ from cell2location's own, so that a test can tell whether our defaults are its."""
        if self == Hyperpriors(self.cells):
            return {"N_cells_per_location": self.cells}
        return {
            "N_cells_per_location": self.cells,
            "N_cells_mean_var_ratio": self.certainty,
            "w_sf_mean_var_ratio": self.sharpness,
            "gene_add_mean_hyp_prior": {"alpha": 1.0, "beta": self.background_rate},
            "purity": self.purity,
        }
