"""Write an atlas's estimates into the AnnData that it was made from."""

import pandas as pd
from anndata import AnnData

from spotatlas.atlas.format import storage_keys
from spotatlas.core.errors import UserError
from spotatlas.core.messages import listing
from spotatlas.inputs.matrices.columns import as_text

_OF_EACH_SPOT = ["unknown_share", "main_type", "second_type", "spot_class"]
_OF_THE_RUN = ["spotatlas", "checks", "plan", "dropped_spots"]


def refuse_taken_columns(spatial: AnnData, cell_types: list[str]) -> None:
    """An earlier call's columns are replaced, but never the user's own."""
    earlier = spatial.uns.get("spotatlas", {}).get("cell_types")
    ours = [] if earlier is None else [*storage_keys(earlier), *_OF_EACH_SPOT]
    if taken := [
        name for name in [*storage_keys(cell_types), *_OF_EACH_SPOT] if name in spatial.obs and name not in ours
    ]:
        raise UserError(
            f"`spatial` has the obs column {listing(taken)}, which inplace=True would replace. Rename it, or leave "
            "inplace out."
        )


def write_into(spatial: AnnData, atlas: AnnData, section_key: str) -> None:
    """In the order of `spatial`, with NaN for the spots that were left out."""
    ours, theirs = [atlas.obs["barcode"].astype(str)], [as_text(spatial.obs_names.to_series())]
    if section_key in spatial.obs:
        ours, theirs = [atlas.obs["section"].astype(str), *ours], [as_text(spatial.obs[section_key]), *theirs]
    rows = pd.MultiIndex.from_arrays(ours).get_indexer(pd.MultiIndex.from_arrays(theirs))

    def aligned(table: pd.DataFrame) -> pd.DataFrame:
        table = table.astype(dict.fromkeys(table.select_dtypes(bool), "boolean")) if (rows < 0).any() else table
        return table.reset_index(drop=True).reindex(rows).set_axis(spatial.obs_names)

    for key, table in atlas.obsm.items():
        if isinstance(table, pd.DataFrame):
            spatial.obsm[key] = aligned(table)
    earlier = storage_keys(spatial.uns.get("spotatlas", {}).get("cell_types", []))
    columns = aligned(pd.concat([atlas.obsm["proportions"], atlas.obs.filter(_OF_EACH_SPOT)], axis="columns"))
    own = spatial.obs.drop(columns=[*earlier, *_OF_EACH_SPOT], errors="ignore")
    spatial.obs = pd.concat([own, columns], axis="columns")
    spatial.uns.update({key: atlas.uns[key] for key in _OF_THE_RUN})
