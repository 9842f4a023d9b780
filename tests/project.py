"""A project folder on simulated data, and the real workflow run in it."""

import copy
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import anndata as ad
import pandas as pd
import yaml

from benchmarks.measures import correlation, proportions
from benchmarks.runs import write_section
from spotatlas.cli.scaffold import init_project
from spotatlas.cli.simulate import make_reference, make_section, make_tissue
from spotatlas.engine.fit import Fit
from spotatlas.inputs.tables.signature_table import write_signatures
from tests import warm_snakemake

ROOT = Path(__file__).parents[1]
SNAKEMAKE = str(Path(sys.executable).with_name("snakemake"))
DETAIL = ("--printshellcmds",)  # the console then has every rule, and every line of the logs


def merged(base, changes):
    nested = {key: merged(base.get(key, {}), value) for key, value in changes.items() if isinstance(value, dict)}
    return base | changes | nested


def rules_in(console):
    return set(re.findall(r"^(?:local)?(?:rule|checkpoint) (\w+):", console, re.MULTILINE))


def trained(console):
    """The rules that train, of those that a run started."""
    return {rule for rule in rules_in(console) if rule.startswith("fit_")}


def check_demo_results(folder):
    atlas = ad.read_h5ad(folder / "results/atlas.h5ad")
    truth = ad.concat([ad.read_h5ad(path) for path in sorted(folder.glob("demo/section*"))], index_unique="-")
    assert correlation(atlas.obsm["proportions"], proportions(truth.obsm["truth"])) > 0.97
    assert json.loads((folder / "results/qc.json").read_text())["status"] == "pass"
    assert "Type 08" in (folder / "results/report.html").read_text()


class Project:
    """Starts with given signatures and no sections."""

    def __init__(self, folder, *, n_genes=600, n_types=5):
        self.folder, self.results = folder, folder / "results"
        self.console_file = folder / "console.txt"
        init_project(folder)
        self.tissue, self.rows, self.truth, self.config = make_tissue(n_genes, n_types), [], {}, {}
        write_signatures(self.tissue.signatures, folder / "signatures.csv")
        self.configure(reference={"signatures": "signatures.csv"}, mapping={"cells_per_spot": 8, "device": "cpu"})

    def configure(self, **changes):
        self.config = merged(self.config, changes)
        (self.folder / "config/config.yaml").write_text(yaml.safe_dump(self.config))
        return self

    def use_reference(self, **settings):
        make_reference(self.tissue, 60).write_h5ad(self.folder / "reference.h5ad")
        return self.configure(reference={"signatures": None, "path": "reference.h5ad", **settings})

    def add_section(self, name, section=100, **columns):
        """`section` is an AnnData, or a number of spots to simulate. `columns` go in the sheet."""
        if isinstance(section, int):
            section = make_section(self.tissue, section, seed=len(self.rows))
        path = f"section{len(self.rows)}.h5ad"
        write_section(section, self.folder / path)
        self.truth[name] = section.obsm["truth"]
        self.rows.append({"section": name, "path": path, **columns})
        return self.write_sheet()

    def write_sheet(self):
        pd.DataFrame(self.rows).to_csv(self.folder / "config/samples.tsv", sep="\t", index=False)
        return self

    def start(self, *arguments, environment=None, detail=DETAIL):
        """In a process group of its own, with all its output in `console()`."""
        with self.console_file.open("w") as console:
            return subprocess.Popen(
                [SNAKEMAKE, *arguments, *detail, *([] if "--profile" in arguments else ["--cores", "1"])],
                cwd=self.folder,
                env=os.environ | (environment or {}),
                stdout=console,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def finish(self, process, *, fails=False):
        try:
            code = process.wait(timeout=900)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, 9)
        assert (code != 0) == fails, self.console()
        return self.console()

    def run(self, *arguments, fails=False, detail=DETAIL):
        if "--profile" in arguments:
            return self.finish(self.start(*arguments, detail=detail), fails=fails)
        arguments = [*arguments, *detail, "--cores", "1"]
        code = warm_snakemake.run(arguments, self.folder, self.console_file, timeout=900)
        assert (code != 0) == fails, self.console()
        return self.console()

    def console(self):
        return self.console_file.read_text()

    def due(self, *targets):
        """The rules that a run would start."""
        return rules_in(self.run(*targets, "--dry-run"))

    def atlas(self):
        return ad.read_h5ad(self.results / "atlas.h5ad")

    def json(self, name):
        return json.loads((self.results / name).read_text())

    def true_abundance(self, atlas):
        spots = zip(atlas.obs["section"], atlas.obs["barcode"], strict=True)
        return pd.concat(self.truth).loc[list(spots)].to_numpy()

    def wait_for(self, process, pattern, text=None):
        """Until a file of the project matches the glob, and holds the text if there is one."""
        while not any(text is None or text in path.read_text() for path in self.folder.glob(pattern)):
            assert process.poll() is None, self.console()
            time.sleep(0.1)

    def log(self, name):
        return (self.folder / "logs" / f"{name}.log").read_text()

    def fit(self, chunk):
        return Fit.load(self.results / f"work/fits/{chunk}.npz")

    def copy(self, folder):
        """With its results and their times, so that nothing has to run again."""
        twin = copy.deepcopy(self)
        twin.folder, twin.results, twin.console_file = folder, folder / "results", folder / "console.txt"
        shutil.copytree(self.folder, folder, symlinks=True, dirs_exist_ok=True)
        return twin
