"""The workflow's stages as one call, for a notebook."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import anndata as ad
import pandas as pd

from spotatlas.api.arguments import as_config, with_arguments
from spotatlas.api.in_place import refuse_taken_columns, write_into
from spotatlas.api.results import read_atlas
from spotatlas.config import parse_settings
from spotatlas.core.errors import UserError
from spotatlas.core.files import read_json
from spotatlas.core.logs import log
from spotatlas.core.messages import counted
from spotatlas.core.reading import named_objects
from spotatlas.core.threads import limited_threads
from spotatlas.engine.interface import Hardware
from spotatlas.plan.describe import describe
from spotatlas.plan.schema import Plan
from spotatlas.runtime.in_process import InProcessRun

_SAID_BY_THE_PLAN = ("inputs",)  # checks that would repeat the plan's warnings


def deconvolve(
    spatial: ad.AnnData,
    reference: ad.AnnData | pd.DataFrame,
    *,
    label: str | None,
    cells_per_spot: float | None = None,
    section_key: str | None = None,
    threads: int | None = None,
    progress: bool = True,
    inplace: bool = False,
    **settings: Any,
) -> ad.AnnData | None:
    """Estimate the cell types in each spot, with the workflow's checks and engine.

    Parameters
    ----------
    spatial
        Raw counts, with positions in `obsm['spatial']`.
    reference
        Single cells with raw counts, or a table of signatures with genes in rows and cell types in columns.
    label
        The reference's obs column of cell types, or None for a table.
    cells_per_spot
        The usual number of cells in a spot. It is needed unless `nuclei_from_image=True`.
    section_key
        The obs column that names the sections. By default it is `section`; without that, all spots are one section.
    threads
        The number of cores to use, or None for all.
    progress
        Whether to show progress bars.
    inplace
        Write the estimates into `spatial`: the atlas's `obsm` tables, and each type's share as an `obs` column.
        Spots that were left out get NaN. Otherwise neither input is changed.
    **settings
        Keys of config.yaml, as in `batch="sample"` or `reference_layer="counts"`.

    Returns
    -------
    The atlas, or None with `inplace=True`.

    Examples
    --------
    >>> spotatlas.deconvolve(spots, cells, label="cell_type", cells_per_spot=8, inplace=True)
    >>> spots.obsm["proportions"]
    """
    _check_kinds(spatial, reference, label, section_key, threads)
    config = as_config({"cells_per_spot": cells_per_spot, **({"reference_label": label} if label else {}), **settings})
    config["output"].setdefault("counts", True)
    config["reference"]["signatures" if isinstance(reference, pd.DataFrame) else "path"] = "`reference`"
    config |= {"samples": "`spatial`", "section_key": section_key or "section"}
    with (
        TemporaryDirectory(prefix="spotatlas-") as folder,
        named_objects({"`spatial`": spatial, "`reference`": reference}),
        _in_the_users_terms(),
        limited_threads(threads),
    ):
        run = InProcessRun(parse_settings(config, source="deconvolve"), Path(folder))
        run.plan()
        plan = Plan.load(run.results / "plan.json")
        if inplace:
            refuse_taken_columns(spatial, plan.cell_types)
        for message in _input_warnings(plan):
            warnings.warn(with_arguments(message), stacklevel=2)
        _train(run, threads, progress)
        atlas = _read_results(run)
    if inplace:
        write_into(spatial, atlas, config["section_key"])
    for check in atlas.uns["checks"].drop(index=list(_SAID_BY_THE_PLAN)).itertuples():
        if check.status in ("warn", "fail"):
            warnings.warn(f"{check.title} ({check.status}): {check.reason} {check.advice}", stacklevel=2)
    return None if inplace else atlas


def _check_kinds(spatial: object, reference: object, label: object, section_key: object, threads: object) -> None:
    problems = [
        f"{argument} is a {type(name).__name__}. Give the name of an obs column."
        for argument, name in (("label", label), ("section_key", section_key))
        if not isinstance(name, str | None)
    ]
    if threads is not None and not (isinstance(threads, Integral) and int(threads) > 0):
        problems.append(f"threads is {threads!r}. Give a number of cores, or None for all.")
    if not isinstance(spatial, ad.AnnData):
        problems.append(
            f"`spatial` is a {type(spatial).__name__}. Give an AnnData: anndata.read_h5ad reads one, and "
            "anndata.concat joins several."
        )
    if isinstance(reference, pd.DataFrame):
        if label is not None:
            problems.append("`reference` is a table of signatures, whose columns name the types. Set label=None.")
    elif not isinstance(reference, ad.AnnData):
        problems.append(
            f"`reference` is a {type(reference).__name__}. Give an AnnData of single cells, or a DataFrame with genes "
            "in rows and cell types in columns."
        )
    elif isinstance(label, str | None) and not label:
        problems.append("`reference` holds single cells. Set label to its obs column of cell types.")
    if problems:
        raise UserError(*problems)


@contextmanager
def _in_the_users_terms() -> Iterator[None]:
    """The stages' log names temporary files, so it is silenced. What matters in it is in the plan and the checks."""
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    except UserError as error:
        raise UserError(*map(with_arguments, error.problems)) from None
    finally:
        log.setLevel(level)


def _input_warnings(plan: Plan) -> Iterator[str]:
    yield from plan.warnings
    for name, reason in plan.left_out_types.items():
        if "exclude_types" not in reason:
            yield f"The type '{name}' is left out: {reason}."
    if plan.n_dropped_spots:
        yield f"The result leaves out {counted(plan.n_dropped_spots, 'spot')}. Its uns['dropped_spots'] says why."


def _train(run: InProcessRun, threads: int | None, progress: bool) -> None:
    import numba
    from tqdm.auto import tqdm

    mapping = run.settings.mapping
    hardware = Hardware(mapping.device, threads or numba.config.NUMBA_NUM_THREADS, mapping.gpus)
    stages = {"Reference": partial(run.signatures, hardware), "Spots": partial(run.fit, hardware)}
    stages |= {"Estimates": partial(run.merge), "Checks": partial(run.examine)}
    with tqdm(total=len(stages), unit="stage", disable=not progress) as overall:
        for title, stage in stages.items():
            overall.set_description(title)
            with _progress_bar(title, progress):
                stage()
            overall.update()


@contextmanager
def _progress_bar(title: str, is_shown: bool) -> Iterator[None]:
    """A bar for each fit of the block that goes in many steps."""
    from tqdm.auto import tqdm

    from spotatlas.engine.progress import listener  # it loads torch, which wrong input need not wait for

    bars: list[tqdm] = []

    def advance(step: int, n_steps: int) -> None:
        if not bars or step <= bars[-1].n:
            name = f"{title}, fit {len(bars) + 1}" if bars else title
            bars.append(tqdm(desc=name, total=n_steps, unit="step", disable=not is_shown))
        bars[-1].total = n_steps  # the engine shortens its schedule once the fit has converged
        bars[-1].update(step - bars[-1].n)
        if step >= n_steps:
            bars[-1].close()

    token = listener.set(advance)
    try:
        yield
    finally:
        listener.reset(token)
        for bar in bars:
            bar.close()


def _read_results(run: InProcessRun) -> ad.AnnData:
    """The atlas, ready to plot, with what the workflow leaves in other files."""
    atlas = read_atlas(run.results)
    checks = pd.DataFrame(read_json(run.results / "qc.json")["checks"]).set_index("name")
    atlas.uns["checks"] = checks[["title", "status", "reason", "advice"]].map(with_arguments)
    planned = run.planned()
    atlas.uns["plan"] = describe(planned.plan)  # plan.txt also has a design, for comparisons that are not made
    atlas.uns["dropped_spots"] = planned.selection.dropped.astype(str)
    return atlas
