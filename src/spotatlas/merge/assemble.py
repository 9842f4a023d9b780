"""Write atlas.h5ad: every kept spot once, under the names that cell2location's own functions expect."""

from collections.abc import Iterator, Mapping
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import numpy as np
import pandas as pd
from anndata.utils import make_index_unique
from scipy import sparse

from spotatlas.atlas.format import FORMAT_VERSION, INTERVAL_KEYS, abundance_key, storage_keys
from spotatlas.config import Output
from spotatlas.config.reserved import ATLAS_COLUMNS, sheet_name
from spotatlas.config.sheet import PRIORS, SheetColumns, by_section, descriptive
from spotatlas.core.files import atomic
from spotatlas.core.stage import stage
from spotatlas.fitting.planned import PlannedAtlas, by_chunk
from spotatlas.inputs.genes.names import shown_names
from spotatlas.inputs.reference.held_out import HeldOutCells
from spotatlas.inputs.tables.signature_table import signature_genes
from spotatlas.merge.error_bars import add_error_bars
from spotatlas.merge.estimates import Estimates
from spotatlas.merge.posteriors import add_posteriors
from spotatlas.merge.tuned import add_read_outs
from spotatlas.merge.unknown_types import describe_unknown, named
from spotatlas.model.tuned.parameters import TunedModel
from spotatlas.store.sections import SectionStore
from spotatlas.uncertainty.intervals import presence
from spotatlas.uncertainty.spot_classes import spot_classes

_PACKAGES = ("spotatlas", "cell2location", "scvi-tools", "pyro-ppl", "torch", "numba", "anndata", "snakemake")


@stage
def merge(
    *,
    plan: Path,
    selection: Path,
    sections: Path,
    signatures: Path,
    fits: list[Path],
    shared: list[Path],
    held_out: list[Path],
    atlas: Path,
    sheet: SheetColumns | None,
    output: Output,
    presence_share: float,
    config: dict[str, Any],
) -> None:
    """`held_out` holds the reference's cells, if there are any. `config` is only stored, as a record of the run."""
    planned, rows = PlannedAtlas.load(plan, selection, sections, signatures), by_section(sheet)
    spots, estimates, files = planned.selection.spots, Estimates.begin(planned), (by_chunk(fits), by_chunk(shared))
    kept = spots.groupby("section", observed=True)["row"]
    coordinates = np.vstack([planned.store[name].spots().loc[own, ["x", "y"]] for name, own in kept])
    if planned.plan.is_tuned:
        add_read_outs(estimates, planned, *files, rows["cells_per_spot"], coordinates)
    else:
        add_posteriors(estimates, planned, *files, rows["cells_per_spot"])
        add_error_bars(estimates, planned, HeldOutCells.load(held_out[0]) if held_out else None)
    merged = _assemble(planned, estimates, coordinates, rows, presence_share, config)
    with atomic(atlas) as partial:
        merged.write_h5ad(partial)
        if output.counts:
            _append_counts(partial, _count_blocks(planned, pd.Index(merged.var["signature_name"])), merged.shape)
    planned.store.remove_unlisted_files()


def _assemble(
    planned: PlannedAtlas,
    estimates: Estimates,
    coordinates: np.ndarray,
    sheet: pd.DataFrame,
    presence_share: float,
    config: dict[str, Any],
) -> ad.AnnData:
    obs, sheet_keys = _obs(planned, estimates, sheet)
    types = storage_keys(planned.signatures.columns)
    tables = {"proportions": estimates.proportions, "cells": estimates.cells}
    tables |= dict(zip(INTERVAL_KEYS, estimates.bounds, strict=True))
    low, high = estimates.bounds
    tables["presence"] = presence(low, high, presence_share / _known(estimates)[:, None])
    obsm = {key: pd.DataFrame(values, obs.index, types) for key, values in tables.items()}
    unknown_types = _unknown_types(planned, estimates)
    obsm["unknown"] = pd.DataFrame(estimates.unknown, obs.index, list(unknown_types["name"]))
    for summary, values in estimates.abundance.items():
        columns = [f"{summary}cell_abundance_w_sf_{name}" for name in types]
        obsm[abundance_key(summary)] = pd.DataFrame(values, obs.index, columns)

    var = _var(planned)
    uns = {
        "mod": {
            "model_name": "Cell2locationBaseModule",
            "date": date.today().isoformat(),
            "factor_names": types,
            "var_names": list(var.index),
        },
        "spatial": _images(planned.store),
        "spotatlas": {
            "format_version": FORMAT_VERSION,
            "cell_types": list(planned.signatures.columns),
            "versions": {name: version(name) for name in _PACKAGES},
            # The atlas is shared, and `cluster` holds accounts and mail addresses.
            "config": _storable({key: group for key, group in config.items() if key != "cluster"}),
            "sheet_columns": list(descriptive(sheet)),
            "sheet_keys": sheet_keys,
            "section_files": [planned.store[name].path.name for name in planned.store.names],
            "signature_origin": planned.plan.signature_origin.model_dump(),
            "signatures": planned.signatures.to_numpy(np.float32),
            "self_test": pd.concat(
                [estimates.self_tests[each.name] for each in planned.plan.assays], ignore_index=True
            ).rename(index=str),
            "unknown_types": unknown_types.rename(index=str),
            "signature_genes": list(planned.signatures.index),
            "models": {str(number): model.to_uns() for number, model in enumerate(estimates.models)},
        },
    }
    return ad.AnnData(obs=obs, var=var, obsm={"spatial": coordinates, **obsm}, uns=uns)


def _known(estimates: Estimates) -> np.ndarray:
    return (1 - estimates.unknown.sum(axis=1)).clip(1e-6)


def _unknown_types(planned: PlannedAtlas, estimates: Estimates) -> pd.DataFrame:
    """A population's share is its mean over the spots of its own assay. That is a lower bound unless each of the
    assay's independent chunks sets all of it apart."""
    searches = [
        (model, TunedModel.from_arrays(model.tuned))
        for model in estimates.models
        if model.tuned and not model.training.is_extension
    ]
    tables: list[pd.DataFrame] = []
    for model, found in searches:
        own, numbers = (planned.selection.spots["assay"] == model.assay).to_numpy(), model.tuned["populations"]
        shares = estimates.unknown[np.ix_(own, numbers)].sum(axis=0, dtype=float) / max(1, own.sum())
        table = describe_unknown(found, planned.signatures.loc[model.genes], shares)
        for other, theirs in searches:
            if other.assay == model.assay:
                table["is_lower_bound"] |= ~np.isin(numbers, other.tuned["populations"][~theirs.is_lower_bound])
        tables.append(table[numbers >= sum(map(len, tables))])
    return named(tables)


def _var(planned: PlannedAtlas) -> pd.DataFrame:
    genes = signature_genes(planned.signatures)
    used = [genes["name"].isin(names) for names in planned.selection.genes.values()]
    var = pd.DataFrame({"signature_name": genes["name"], "gene_ids": genes["id"]})
    var[storage_keys(f"in_{assay}" for assay in planned.selection.genes)] = np.column_stack(used)
    return var.set_axis(make_index_unique(shown_names(genes)))[np.any(used, axis=0)]


def _obs(planned: PlannedAtlas, estimates: Estimates, sheet: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The table, and what each descriptive column of the sheet is called in the table."""
    spots, store = planned.selection.spots, planned.store
    rows = spots.groupby("section", observed=True)["row"]
    own = pd.concat([store[name].obs().loc[kept] for name, kept in rows], ignore_index=True)
    described = descriptive(sheet).rename(columns=lambda name: sheet_name(name, ATLAS_COLUMNS))
    by_spot = described.join(sheet[PRIORS].dropna(axis=1, how="all")).reindex(spots["section"])
    low, high = estimates.bounds
    ours = spots[["section", "barcode", "chunk", "assay"]].assign(
        mapped_counts=spots["total"],
        detection=estimates.detection,
        unknown_share=estimates.unknown.sum(axis=1),
        **spot_classes(estimates.proportions, low, high, _known(estimates), planned.plan.cell_types),
    )
    if spots["nuclei"].notna().any():
        ours["nuclei"] = spots["nuclei"]

    # Where names clash, the sheet's column is kept over a section's own, and ours over both.
    obs = ours.join(by_spot.reset_index(drop=True))
    obs = obs.join(own[own.columns.difference(obs.columns, sort=False)])
    if "sample" not in obs:
        obs["sample"] = obs["section"]  # where cell2location's select_slide looks
    for name in obs.select_dtypes(object).columns.drop("barcode"):
        obs[name] = obs[name].map(str, na_action="ignore").astype("category")  # sections may disagree on a type
    names = make_index_unique(pd.Index(obs["section"].astype(str) + "_" + obs["barcode"]))
    keys = dict(zip(obs.columns, storage_keys(obs.columns), strict=True))
    return obs.rename(columns=keys).set_axis(names), [keys[name] for name in described]


def _images(store: SectionStore) -> dict[str, Any]:
    """In scanpy's layout. The low-resolution image also goes under `hires`, the only one that plot_spatial reads."""
    libraries = {}
    for name, key in zip(store.names, storage_keys(store.names), strict=True):
        image, diameter = store[name].image(), store[name].spot_diameter()
        scales = {"spot_diameter_fullres": diameter} if diameter else {}
        if image:
            scales |= {"tissue_hires_scalef": image.scale, "tissue_lowres_scalef": image.scale}
        images = {"hires": image.pixels, "lowres": image.pixels} if image else {}
        libraries[key] = {"images": images, "scalefactors": scales}
    return libraries


def _storable(value: Any) -> Any:
    if isinstance(value, Mapping):
        given = {key: _storable(entry) for key, entry in value.items() if entry is not None}
        return dict(zip(storage_keys(given), given.values(), strict=True))
    return value


def _count_blocks(planned: PlannedAtlas, genes: pd.Index) -> Iterator[sparse.csr_matrix]:
    for name, section in planned.selection.counts(planned.store, planned.selection.spots).items():
        position = genes.get_indexer(planned.selection.genes[planned.store.assay(name)])
        for block in section.blocks():
            wide = sparse.csr_matrix((block.data, position[block.indices], block.indptr), (block.shape[0], len(genes)))
            yield wide.sorted_indices()


def _append_counts(path: Path, blocks: Iterator[sparse.csr_matrix], shape: tuple[int, int]) -> None:
    """Block by block, with 64-bit row pointers: a large atlas has more than 2^31 non-zeros."""
    with h5py.File(path, "r+") as file:
        empty = sparse.csr_matrix((0, shape[1]), dtype=np.int32)
        ad.io.write_elem(file, "X", empty, dataset_kwargs={"indptr_dtype": np.int64, "chunks": (2**16,)})
        counts = ad.io.sparse_dataset(file["X"])
        for block in blocks:
            counts.append(block)
