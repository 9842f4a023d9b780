"""The order of the stages is in the rules, and again in `InProcessRun`. This holds the two equal."""

import io
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

from benchmarks.runs import CPU
from spotatlas.config import parse_settings
from spotatlas.runtime import in_process
from tests.project import ROOT, Project

pytestmark = pytest.mark.slow


def files_in(arguments):
    values = (each for value in arguments.values() for each in (value if isinstance(value, list) else [value]))
    return {str(value) for value in values if isinstance(value, Path)}


def test_the_same_stages_make_the_same_files_each_after_its_inputs(tmp_path, monkeypatch):
    project = Project(tmp_path, n_genes=80).use_reference(method="means").add_section("A", 24)
    project.configure(mapping={"max_steps": 4}, chunking={"max_spots": 12})
    monkeypatch.chdir(tmp_path)
    calls = []

    def spy(stage, **arguments):
        calls.append((stage.__name__, files_in(arguments)))
        stage(**arguments)

    for name in {script.stem for script in ROOT.glob("scripts/*.py")} & vars(in_process).keys():
        monkeypatch.setattr(in_process, name, partial(spy, getattr(in_process, name)))

    in_process.InProcessRun(parse_settings(project.config), Path("results")).everything(CPU)
    project.run()

    summary = project.run("--detailed-summary")
    rows = pd.read_csv(io.StringIO(summary[summary.index("output_file\t") :]), sep="\t").dropna(subset="rule")
    due = {
        (rule, frozenset(job["output_file"]), frozenset(inputs.split(",")))
        for (rule, _, inputs), job in rows.groupby(["rule", "log-file(s)", "input-file(s)"])
    }
    for name, files in calls:
        (job,) = (job for job in due if job[0] == name and job[1] <= files)
        due.remove(job)
        assert not [other[0] for other in due if other[1] & job[2]], f"{name} is called before its inputs are made"
    assert not due
