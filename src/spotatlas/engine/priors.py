"""The arguments that `mapping.priors` gives to cell2location's model. docs/method.md says why."""

from typing import Any

# The model's guide fits a small Gamma shape badly, so a fit spreads cells over types that are not there. A prior that
# expects this share of the cells pulls the other way.
_SHARE_OF_CELLS = 0.01
_NO_BACKGROUND = {"alpha": 1.0, "beta": 1e6}  # a gene then gets a background only if no type can account for it
_MOST_PURITY, _PURITY_OF_ONE_CELL = 4.0, 120


def model_arguments(priors: str, cells_per_spot: float) -> dict[str, Any]:
    cells = float(cells_per_spot)
    if priors == "cell2location":
        return {"N_cells_per_location": cells}
    return {
        "N_cells_per_location": cells * _SHARE_OF_CELLS,
        "N_cells_mean_var_ratio": 1 / _SHARE_OF_CELLS,
        "w_sf_mean_var_ratio": 1.0,
        "gene_add_mean_hyp_prior": _NO_BACKGROUND,
        "purity": min(_MOST_PURITY, _PURITY_OF_ONE_CELL / cells**2),  # few cells can be of few types
    }
