"""Small inputs in the formats that labs have."""

import gzip
import json
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import PIL.Image
import pytest
from scipy import sparse

from spotatlas.config import Spots
from spotatlas.core.errors import UserError
from spotatlas.inputs.sections import ingest as ingesting
from spotatlas.store.sections import SectionStore

STORAGES = {"csr": sparse.csr_matrix, "csc": sparse.csc_matrix, "dense": np.asarray}
R_OBJECTS = Path(__file__).parents[1] / "fixtures/r_objects"
R_COUNTS = pd.read_csv(R_OBJECTS / "counts.csv", index_col=0)
SCALE_FACTORS = {"spot_diameter_fullres": 89.5, "tissue_lowres_scalef": 0.05, "tissue_hires_scalef": 0.2}


@dataclass(frozen=True)
class Slide:
    """The truth about a section. `make_slide` gives spots in order of barcode."""

    counts: np.ndarray
    barcodes: np.ndarray
    symbols: np.ndarray
    ids: np.ndarray
    xy: np.ndarray
    in_tissue: np.ndarray

    def take(self, spots=slice(None), genes=slice(None)):
        by_spot = {key: getattr(self, key)[spots] for key in ("barcodes", "xy", "in_tissue")}
        return Slide(self.counts[spots][:, genes], symbols=self.symbols[genes], ids=self.ids[genes], **by_spot)

    def shuffled(self, rng):
        return self.take(rng.permutation(len(self.barcodes)), rng.permutation(len(self.symbols)))

    def but(self, **changes):
        return replace(self, **changes)


def symbols(n):
    return np.array([f"GENE{i}" for i in range(n)], dtype=object)


def ensembl_ids(n, species="ENSG"):
    return np.array([f"{species}{i:011d}" for i in range(n)], dtype=object)


def make_slide(seed=0, n_spots=12, n_genes=60):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(rng.gamma(0.7, 4, n_genes), (n_spots, n_genes))
    counts[:, 0] += 30
    barcodes = [f"{i:06b}".replace("0", "A").replace("1", "C") + "GT-1" for i in range(n_spots)]
    xy = rng.integers(100, 9000, (n_spots, 2)).astype(float)
    return Slide(counts, np.array(barcodes), symbols(n_genes), ensembl_ids(n_genes), xy, np.ones(n_spots, dtype=int))


def log_normalised(counts):
    return np.log1p(1e4 * counts / counts.sum(axis=1, keepdims=True))


def write_run(
    folder,
    slide,
    *,
    matrix="h5",
    kind="filtered",
    positions="header",
    prefix=None,
    gz=False,
    image="lowres",
    types=None,
):
    """A Space Ranger outs/ folder; with a `prefix`, the flat files of GEO."""
    flat, prefix = prefix is not None, prefix or ""
    spatial = folder if flat else folder / "spatial"
    types = ["Gene Expression"] * len(slide.ids) if types is None else types

    def put(directory, name, content):
        directory.mkdir(parents=True, exist_ok=True)
        content = content.encode() if isinstance(content, str) else content
        (directory / f"{prefix}{name}{'.gz' if gz else ''}").write_bytes(gzip.compress(content) if gz else content)

    folder.mkdir(parents=True, exist_ok=True)
    scratch = folder / ".scratch"
    if matrix == "h5":
        stored = sparse.csr_matrix(slide.counts)
        with h5py.File(scratch, "w") as file:
            for key in ("data", "indices", "indptr"):
                file[f"matrix/{key}"] = getattr(stored, key)
            file["matrix/shape"] = slide.counts.shape[::-1]
            file["matrix/barcodes"] = slide.barcodes.astype("S")
            for key, values in (("id", slide.ids), ("name", slide.symbols), ("feature_type", types)):
                file[f"matrix/features/{key}"] = np.array(values, dtype="S")
        put(folder, f"{kind}_feature_bc_matrix.h5", scratch.read_bytes())
    else:
        directory = folder if flat else folder / f"{kind}_feature_bc_matrix"
        entries = [f"{gene + 1} {spot + 1} {slide.counts[spot, gene]}\n" for spot, gene in np.argwhere(slide.counts)]
        size = f"{len(slide.ids)} {len(slide.barcodes)} {len(entries)}\n"
        banner = "%%MatrixMarket matrix coordinate integer general\n%metadata_json: {}\n"
        put(directory, "matrix.mtx", banner + size + "".join(entries))
        put(directory, "barcodes.tsv", "".join(f"{barcode}\n" for barcode in slide.barcodes))
        features = zip(slide.ids, slide.symbols, types, strict=True)
        put(directory, "features.tsv", "".join("\t".join(feature) + "\n" for feature in features))

    table = pd.DataFrame(
        {
            "barcode": slide.barcodes,
            "in_tissue": slide.in_tissue,
            "array_row": slide.xy[:, 1].astype(int) // 100,
            "array_col": slide.xy[:, 0].astype(int) // 100,
            "pxl_row_in_fullres": slide.xy[:, 1],
            "pxl_col_in_fullres": slide.xy[:, 0],
        }
    )[::-1]
    if positions == "parquet":
        put(spatial, "tissue_positions.parquet", table.to_parquet(index=False))
    elif positions:
        name = "tissue_positions_list.csv" if positions.startswith("list") else "tissue_positions.csv"
        put(spatial, name, table.to_csv(index=False, header=positions.endswith("header")))
    if image:
        PIL.Image.new("RGB", {"lowres": (60, 40), "hires": (2400, 1200)}[image], (200, 30, 90)).save(scratch, "png")
        put(spatial, f"tissue_{image}_image.png", scratch.read_bytes())
        put(spatial, "scalefactors_json.json", json.dumps(SCALE_FACTORS))
    scratch.unlink(missing_ok=True)
    return folder


def as_anndata(slide, storage="csr", dtype=np.float32):
    return anndata.AnnData(
        STORAGES[storage](slide.counts.astype(dtype)),
        obs=pd.DataFrame(index=slide.barcodes),
        var=pd.DataFrame({"gene_ids": slide.ids}, index=slide.symbols),
        obsm={"spatial": slide.xy},
    )


def combine(slides, storage="csr"):
    """One AnnData for a dict of slides. Barcodes get their section's name, as anndata wants them unique."""
    combined = anndata.concat(
        {name: as_anndata(slide) for name, slide in slides.items()}, label="section", index_unique="_", merge="same"
    )
    combined.X = STORAGES[storage](combined.X.toarray())
    return combined


def make_reference(seed=0, n_cells=120, n_genes=80, types=("B", "NK", "T")):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(rng.gamma(0.5, 3, n_genes), (n_cells, n_genes))
    counts[:, 0] += 30
    obs = pd.DataFrame(
        {
            "cell_type": np.resize(np.array(types, dtype=object), n_cells),
            "batch": np.repeat(["b1", "b2"], [n_cells // 2, n_cells - n_cells // 2]),
        },
        index=[f"cell{i}" for i in range(n_cells)],
    )
    return anndata.AnnData(counts.astype(np.float32), obs=obs, var=pd.DataFrame(index=symbols(n_genes)))


def save(adata, path):
    adata.write_h5ad(path)
    return path


def save_zarr(adata, path, version=2):
    with warnings.catch_warnings(action="ignore"), anndata.settings.override(zarr_write_format=version):
        adata.write_zarr(path)
    return path


def ingest(tmp_path, paths, **spots):
    """Ingest one path as the section `S`, or a dict of them."""
    paths = paths if isinstance(paths, dict) else {"S": paths}
    sources = [{"section": name, "path": str(path), "assay": "default"} for name, path in paths.items()]
    return ingest_samples(tmp_path, sources, **spots)


def ingest_samples(tmp_path, samples, section_key="section", **spots):
    """Ingest a sheet's rows, or the path of one file with all sections."""
    index, samples = tmp_path / "store/index.json", samples if isinstance(samples, list) else str(samples)
    ingesting.ingest(
        index=index, samples=samples, section_key=section_key, spots=Spots(**spots), described=None, scales={}
    )
    return SectionStore(index)


def stored_counts(store, name="S"):
    """Barcodes x symbols."""
    genes = store[name].genes()
    counts = sparse.vstack(list(store[name].counts(np.arange(len(genes))).blocks())).toarray()
    return pd.DataFrame(counts, index=store[name].spots()["barcode"], columns=genes["symbol"])


def assert_holds(store, slide, name="S", suffix=""):
    spots, counts = store[name].spots(), stored_counts(store, name)
    assert spots["barcode"].tolist() == [barcode + suffix for barcode in slide.barcodes]
    assert sorted(counts.columns) == sorted(slide.symbols)
    np.testing.assert_array_equal(counts[slide.symbols], slide.counts)
    np.testing.assert_array_equal(spots[["x", "y"]], slide.xy)


def refusal(function, *args, **kwargs):
    """The message with which the call is refused."""
    with pytest.raises(UserError) as raised:
        function(*args, **kwargs)
    return str(raised.value)


def truncate(path: Path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
