"""A marker is planted wherever the user's data or paths enter, and every output is searched for it."""

import re
import zlib
from base64 import b64decode
from contextlib import suppress
from itertools import product

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import PIL.Image
import pytest

from benchmarks import runs
from spotatlas.analysis.report_settings import check_report
from spotatlas.cli.simulate import make_reference, make_section, make_tissue
from spotatlas.config import Report
from spotatlas.core.errors import UserError
from spotatlas.report.packing import pack_json
from spotatlas.report.privacy import folder_hider

pytestmark = pytest.mark.xdist_group("report")
MARKER = re.compile(r"zq([a-z]+)qz")
NAMED = {"condition", "donor", "covariate", "label", "shown", "shownobs"}  # by the config
OF_SECTIONS = {"condition", "donor", "covariate", "shown", "sheet", "twin", "table"}
OF_SPOTS = {"label", "shownobs", "obs", "constantobs"}
PATHS = {"home", "folder", "file", "referencefolder", "tablefolder", "image"}


def mark(place, value=""):
    return f"zq{place}qz{value}"


def marked_sections(tissue):
    sections = {f"S{i}": make_section(tissue, 36, seed=i) for i in range(6)}
    for number, section in enumerate(sections.values()):
        for place in OF_SPOTS - {"constantobs"}:
            section.obs[mark(place)] = pd.Categorical(np.resize([mark(place, 1), mark(place, 2)], 36))
        section.obs[mark("constantobs")] = mark("constantobs", number % 2)
        section.uns["note"], section.var["note"] = mark("uns"), mark("var")
    sections["S0"].obsm["spatial"] *= 50  # off its image, so that a warning names its file
    return sections


def write_inputs(folder, tissue, sections, *, in_one_file):
    """Returns the part of the config that names them."""
    inputs = {place: folder / f"{mark(place)} 1" for place in ("folder", "referencefolder", "tablefolder")}
    for each in inputs.values():
        each.mkdir(parents=True)
    columns = pd.DataFrame({"section": list(sections)})
    numbers = {"condition": [0, 0, 0, 1, 1, 1], "twin": [0, 0, 0, 1, 1, 1], "covariate": [0, 1] * 3}
    for place in OF_SECTIONS:
        columns[mark(place)] = [mark(place, number) for number in numbers.get(place, range(6))]
    columns[["section", mark("table")]].to_csv(inputs["tablefolder"] / "clinic.csv", index=False)
    sheet = columns.drop(columns=mark("table"))
    if in_one_file:
        samples, whole = inputs["folder"] / "all.h5ad", ad.concat(sections, label="section", index_unique="-")
        whole.obs = whole.obs.join(sheet.set_index("section"), on="section")
        runs.write_section(whole, samples)
    else:
        samples, paths = (
            inputs["folder"] / "samples.csv",
            [inputs["folder"] / f"{mark('file', n)}.h5ad" for n in sections],
        )
        for section, path in zip(sections.values(), paths, strict=True):
            runs.write_section(section, path)
        PIL.Image.new("RGB", (700, 700), "pink").save(image := inputs["folder"] / f"{mark('image')}.png")
        sheet.assign(path=paths, image_path=image).to_csv(samples, index=False)

    # Each also lists a spot that no section has.
    spots = pd.DataFrame({"section": "S1", "barcode": [f"spot{n:06d}{'-S1' * in_one_file}" for n in (0, 1, 99)]})
    spots = spots.assign(count=5, remark=mark("remark"))
    spots[1:].to_csv(inputs["tablefolder"] / "folds.csv", index=False)
    spots.to_csv(inputs["tablefolder"] / "nuclei.csv", index=False)

    cells = make_reference(tissue, 30)
    cells.obs_names = [mark("cell", number) for number in range(len(cells))]
    cells.obs["patient"] = mark("referenceobs")
    cells.obs.loc[cells.obs_names[0], "cell_type"] = np.nan  # so that a warning names its file
    cells.write_h5ad(inputs["referencefolder"] / "cells.h5ad")
    return {
        "samples": str(samples),
        "section_table": str(inputs["tablefolder"] / "clinic.csv"),
        "spots": {"exclude": str(inputs["tablefolder"] / "folds.csv")},
        "nuclei": {"path": str(inputs["tablefolder"] / "nuclei.csv")},
        "reference": {"path": str(inputs["referencefolder"] / "cells.h5ad"), "method": "means"},
    }


def unpacked(content):
    """The bytes, and all that lies in them in base64, deflated or not."""
    yield content
    for text in re.findall(rb"[A-Za-z0-9+/]{12,}={0,2}", content):
        with suppress(ValueError, zlib.error):
            yield (decoded := b64decode(text))
            yield zlib.decompress(decoded)


def contents(path):
    if not h5py.is_hdf5(path):
        return list(unpacked(path.read_bytes()))
    parts = [path.read_bytes()]
    with h5py.File(path) as file:
        file.visititems(
            lambda _, node: parts.append(np.asarray(node[()]).tobytes()) if hasattr(node, "dtype") else None
        )
    return parts


def markers_in(path):
    return {place for part in contents(path) for place in MARKER.findall(part.decode("latin-1"))}


@pytest.fixture(
    scope="module", params=list(product(["a sheet", "one file"], ["tuned", "cell2location"])), ids=", ".join
)
def outputs(request, tmp_path_factory):
    """For each output, the places whose marker it holds."""
    layout, priors = request.param
    folder, tissue = tmp_path_factory.mktemp(mark("home")), make_tissue(300, 3)
    sections = marked_sections(tissue)
    config = write_inputs(folder, tissue, sections, in_one_file=layout == "one file")
    config["mapping"] = {"cells_per_spot": 8, "device": "cpu", "priors": priors}
    config["cluster"] = {"account": mark("account"), "partition": mark("partition")}
    config["cluster"]["extra"] = [f"--mail-user={mark('mail')}"]
    config["report"] = {"columns": [mark("shown"), mark("shownobs")]}
    config["analysis"] = {"compare": mark("condition"), "donor": mark("donor"), "paired": False}
    config["analysis"] |= {"covariates": mark("covariate"), "within": mark("label")}
    planned = runs.plan_config(folder, config)
    suffix = "-{}" if layout == "one file" else ""
    truth = {
        name: own.obsm["truth"].rename(index=f"{{}}{suffix.format(name)}".format) for name, own in sections.items()
    }
    platform = pd.Series(1.0, planned.signatures.index)
    results = runs.finish(runs.fit(folder) if priors == "tuned" else runs.fill_in(folder, truth, platform))
    names = (path.relative_to(results) for path in results.rglob("*") if path.is_file())
    return {str(name): markers_in(results / name) for name in names if name.parts[0] != "work"}


def test_the_page_holds_only_the_columns_that_the_config_names(outputs):
    assert outputs["report.html"] == NAMED
    assert outputs["methods.txt"] <= NAMED


def test_every_other_output_holds_what_the_manual_says(outputs):
    may_hold = {
        "atlas.h5ad": OF_SECTIONS | OF_SPOTS | PATHS - {"file", "image"},
        "tables/spots.csv": OF_SECTIONS | OF_SPOTS,
        "tables/section_summary.csv": OF_SECTIONS | {"constantobs"},
        "pseudobulk.h5ad": OF_SECTIONS | {"constantobs"},
        "plan.txt": OF_SECTIONS | {"label", "constantobs"} | PATHS,
        "plan.json": PATHS,
        "qc.json": PATHS,
    }
    for name, found in outputs.items():
        assert found <= may_hold.get(name, NAMED), name
    assert outputs["tables/spots.csv"] == OF_SECTIONS | OF_SPOTS
    assert {"home", "referencefolder"} <= outputs["qc.json"]  # which the page quotes


def test_the_search_finds_a_packed_marker():
    assert b'["zqpackedqz"]' in unpacked(f'"{pack_json([mark("packed")])}"'.encode())


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("/lab/Jo Smith/outs/spatial/a.png is blank.", "[S1]/a.png is blank."),
        ("/lab/Jo Smith: no image. /lab/Jo Smith 2 has none.", "[S1]: no image. [S2] has none."),
        ("A: A type is rare in A/raw.h5.", "[S3]: A type is rare in [S3]/raw.h5."),
        ("geo/Lee/GSM1_positions.csv and geo/Lee/GSM1.h5.", "GSM1_positions.csv and [S4]."),
        ("/lab/aggr/matrix.h5 and (/refs/mine/x/genes.tsv)", "…/matrix.h5 and (…/genes.tsv)"),
        ("'T/NK' and 1/2 of results/plan.txt", "'T/NK' and 1/2 of results/plan.txt"),
    ],
)
def test_a_message_loses_its_folders_and_nothing_else(message, shown):
    paths = ["/lab/Jo Smith/", "/lab/Jo Smith 2", "A", "./geo/Lee/GSM1.h5", "/lab/aggr", "/lab/aggr"]
    sheet = pd.DataFrame({"path": paths}, [f"S{number}" for number in range(1, 7)])
    assert folder_hider(sheet, ["/refs/mine"])(message) == shown


def test_the_plan_refuses_a_column_or_a_gene_that_no_section_has(example):
    store, genes = runs.load(example.results.parent).store, ["gene1", "GENE2", "GENE22x"]
    with pytest.raises(UserError) as refusal:
        check_report(Report(columns=["Donor", "donr"], genes=genes), store, ["donor"])
    assert re.findall(r"report\.(\w+) names '(\w+)'.*?mean '(\w+)'", str(refusal.value)) == [
        ("columns", "donr", "donor"),
        ("genes", "GENE22x", "GENE22"),
    ]
