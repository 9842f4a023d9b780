"""Each refusal that names a key or a format is followed as it says, and the plan is then made."""

import gzip
import re
import shutil
from functools import reduce
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest

from spotatlas.config import parse_settings
from spotatlas.runtime.in_process import InProcessRun
from tests.inputs.builders import (
    as_anndata,
    combine,
    make_reference,
    make_slide,
    refusal,
    save,
    save_zarr,
    write_run,
)

SLIDE = make_slide(n_genes=80)
SLIDES = {"A": SLIDE, "B": make_slide(1, n_genes=80)}
CASES = []


def case(function):
    """It spoils the project, and returns the cure as a pattern, with a function that follows the pattern's match."""
    CASES.append(function)
    return function


def set_key(config, key, value):
    *groups, last = key.split(".")
    reduce(lambda inner, group: inner.setdefault(group, {}), groups, config)[last] = value


def sheet(*paths):
    pd.DataFrame({"section": list("AB")[: len(paths)], "path": paths}).to_csv("sheet.csv", index=False)


def setting(config, value=None):
    """Set the key that the message names, to the value that it names or else to `value`."""
    return lambda found: set_key(config, found[1], found[2] if value is None else value)


def with_fractions(data):
    data.X = data.X.toarray() if hasattr(data.X, "toarray") else data.X
    data.X = data.X * np.random.default_rng(0).uniform(0.8, 1.2, data.shape)
    return data


@case
def fractional_spots(config):
    save(with_fractions(as_anndata(SLIDE)), "a.h5ad")
    return r"set (\S+): true", setting(config, True)


@case
def fractional_cells(config):
    save(with_fractions(make_reference()), "cells.h5ad")
    return r"set (\S+): true", setting(config, True)


@case
def fractional_counts_beside_their_logarithms(config):
    section = with_fractions(as_anndata(SLIDE))
    section.layers["corrected"], section.X = section.X, np.log1p(1e4 * section.X / section.X.sum(1, keepdims=True))
    save(section, "a.h5ad")
    return r"set (\S+): true", setting(config, True)


@case
def two_slots_of_counts(config):
    cells = make_reference()
    cells.layers["doubled"] = 2 * cells.X
    save(cells, "cells.h5ad")
    return r"Set (\S+) to the one with the raw counts: '(\w+)'", setting(config)


@case
def absent_layer(config):
    set_key(config, "spots.layer", "counts")
    return r"Set (\S+) to one of '(\w+)'", setting(config)


@case
def misspelt_label(config):
    set_key(config, "reference.label", "celltype")
    return r"Did you mean '(\w+)'\? Set (\S+) to", lambda found: set_key(config, found[2], found[1])


@case
def label_of_single_cells(config):
    save(ad.AnnData((cells := make_reference()).X, cells.obs.assign(name=cells.obs_names), cells.var), "cells.h5ad")
    set_key(config, "reference.label", "name")
    return r"Set (\S+) to the column of cell types", setting(config, "cell_type")


@case
def batch_of_single_cells(config):
    save(ad.AnnData((cells := make_reference()).X, cells.obs.assign(name=cells.obs_names), cells.var), "cells.h5ad")
    set_key(config, "reference.batch", "name")
    return r"Set (\S+) to a column such as", setting(config, "batch")


@case
def type_without_counts(config):
    cells = make_reference()
    cells.X[cells.obs["cell_type"] == "NK"] = 0
    save(cells, "cells.h5ad")
    return r"Add the type to (\S+)\.", setting(config, ["NK"])


@case
def cell_ranger_without_labels(config):
    cells = make_slide(n_spots=60, n_genes=80)
    set_key(config, "reference.path", str(write_run(Path("run"), cells, positions=None)))
    pd.DataFrame({"barcode": cells.barcodes, "cell_type": ["B", "T"] * 30}).to_csv("labels.csv")
    return r"Set (\S+) to a table", setting(config, "labels.csv")


@case
def several_bin_sizes(config):
    for size in ("008", "016"):
        write_run(Path(f"hd/binned_outputs/square_{size}um"), SLIDE, positions="parquet")
    sheet("hd")
    return r"Set (\S+) to one of them", setting(config, 16)


@case
def segmented_cells_that_the_run_lacks(config):
    write_run(Path("hd/binned_outputs/square_008um"), SLIDE, positions="parquet")
    sheet("hd")
    set_key(config, "spots.segmented", True)
    return r"set (\S+): false", setting(config, False)


@case
def spot_without_a_position(config):
    save(as_anndata(SLIDE.but(xy=np.vstack([[np.nan] * 2, SLIDE.xy[1:]]))), "a.h5ad")
    Path("out.csv").write_text(f"section,barcode\nA,{SLIDE.barcodes[0]}\n")
    return r"list those spots in (\S+)\.", setting(config, "out.csv")


@case
def positions_under_another_name(config):
    save(ad.AnnData(SLIDE.counts, var=pd.DataFrame(index=SLIDE.symbols), obsm={"xy": SLIDE.xy}), "a.h5ad")
    return r"Put them in obsm\['spatial'\]", lambda _: save(as_anndata(SLIDE), "a.h5ad")


@case
def too_many_counts_asked_for(config):
    set_key(config, "spots.min_counts", 10**6)
    return r"has (\S+) \(\d+\) counts .* the most is (\d+)\. Lower it", lambda found: set_key(
        config, found[1], int(found[2])
    )


@case
def merged_file_as_one_section(config):
    merged = combine(SLIDES)
    merged.obs = merged.obs.rename(columns={"section": "slide"}).set_axis(np.tile(SLIDE.barcodes, 2))
    save(merged, "a.h5ad")
    return "Set section_key .* file as `samples`", lambda _: config.update(samples="a.h5ad", section_key="slide")


@case
def sections_in_another_column(config):
    merged = combine(SLIDES)
    merged.obs.columns = ["sample"]
    config["samples"] = str(save_zarr(merged, Path("all.zarr")))
    return r"Set (section_key) to '(\w+)'", setting(config)


@case
def one_section_without_a_name(config):
    config["samples"], section = "a.h5ad", as_anndata(SLIDE)
    section.obs["section"] = "A"
    return "add a column with its name", lambda _: save(section, "a.h5ad")


@case
def run_as_samples(config):
    config["samples"] = str(write_run(Path("run"), SLIDE))
    sheet("run")
    return "Set `samples` to a sample sheet", lambda _: config.update(samples="sheet.csv")


@case
def folder_above_the_runs(config):
    write_run(Path("runs/one"), SLIDE)
    sheet("runs")
    return r"Give the path of one sample, such as (\S+)\.", lambda found: sheet(found[1])


@case
def gzipped_anndata(config):
    Path("a.h5ad.gz").write_bytes(gzip.compress(Path("a.h5ad").read_bytes()))
    sheet("a.h5ad.gz")
    return "Unpack it with gunzip, and give the .h5ad file", lambda _: sheet("a.h5ad")


@case
def archive(config):
    sheet(shutil.make_archive("run", "gztar", write_run(Path("packed"), SLIDE)))
    return "Unpack it, and give what it holds", lambda _: (
        shutil.unpack_archive("run.tar.gz", "run", filter="data"),
        sheet("run"),
    )


@case
def counts_in_a_table(config):
    make_reference().to_df().to_csv("cells.csv")
    set_key(config, "reference.path", "cells.csv")
    return "write_h5ad, and give the .h5ad file", lambda _: set_key(config, "reference.path", "cells.h5ad")


@case
def store_with_several_tables(config):
    for name in ("cells", "nuclei"):
        save_zarr(make_reference(), Path("cells.zarr/tables", name))
    Path("cells.zarr/.zgroup").write_text('{"zarr_format": 2}')
    set_key(config, "reference.path", "cells.zarr")
    return r"Give one as the path, as (\S+)\.", lambda found: set_key(config, "reference.path", found[1])


@case
def too_little_memory(config):
    set_key(config, "chunking.memory_gb", 0.1)
    return r"smallest needs (\S+) GiB.* Raise (\S+),", lambda found: set_key(config, found[2], found[1])


@case
def chunks_of_too_few_spots(config):
    save(as_anndata(SLIDES["B"]), "b.h5ad")
    sheet("a.h5ad", "b.h5ad")
    set_key(config, "chunking.max_spots", 1)
    return r"(chunking\.\w+) is 1, .* Raise it to at least (\d+)", setting(config)


@case
def misspelt_column_of_nuclei(config):
    section = as_anndata(SLIDE)
    section.obs["counted"] = 5
    save(section, "a.h5ad")
    set_key(config, "nuclei.column", "countde")
    return r"has the (\S+) 'countde'\. Did you mean '(\w+)'", setting(config)


@case
def nuclei_without_an_image(config):
    section = as_anndata(SLIDE)
    section.uns.clear()
    save(section, "a.h5ad")
    config |= {"nuclei": {"from_image": True}, "mapping": {"device": "cpu"}}
    return r"give the section's (\w+) there", lambda found: Path("sheet.csv").write_text(
        f"section,path,{found[1]}\nA,a.h5ad,8"
    )


@pytest.mark.filterwarnings("ignore:Observation names are not unique")
@pytest.mark.parametrize("spoil", CASES, ids=lambda spoil: spoil.__name__)
def test_following_the_cure_gives_a_plan(tmp_path, monkeypatch, spoil):
    monkeypatch.chdir(tmp_path)
    save(as_anndata(SLIDE), "a.h5ad")
    save(make_reference(), "cells.h5ad")
    sheet("a.h5ad")
    config = {
        "samples": "sheet.csv",
        "reference": {"path": "cells.h5ad"},
        "mapping": {"cells_per_spot": 8, "device": "cpu"},
        "chunking": {"memory_gb": 8},
    }

    def plan():
        InProcessRun(parse_settings(config), Path("results")).plan()

    cure, follow = spoil(config)
    message = refusal(plan)
    found = re.search(cure, message)
    assert found, message
    follow(found)
    plan()
    assert Path("results/plan.txt").is_file()
