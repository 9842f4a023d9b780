import re

import pytest
import yaml

from spotatlas.config import Settings, parse_settings
from spotatlas.config.manual import generated_files
from spotatlas.core.errors import UserError
from tests.project import ROOT, merged

LEAST = {"samples": "all.h5ad", "reference": {"path": "reference.h5ad"}, "mapping": {"cells_per_spot": 8}}


def settings(**changes):
    return parse_settings(merged(LEAST, changes))


def test_the_schema_and_the_manual_follow_the_model():
    for path, text in generated_files().items():
        assert (ROOT / path).read_text() == text, f"{path} is stale: run `make generate`"


def test_the_shipped_config_changes_no_default_but_the_priors():
    shipped = parse_settings(yaml.safe_load((ROOT / "config/config.yaml").read_text()))
    assert shipped == Settings(
        reference={"path": "demo/reference.h5ad"}, mapping={"cells_per_spot": 8, "priors": "tuned"}
    )


def test_a_config_as_people_type_it_means_the_same():
    typed = settings(
        mapping={"cells_per_spot": "8", "engine": " Fused", "device": "CPU"},
        reference={"covariates": "donor", "exclude_types": [3, "doublet "]},
        chunking=None,
        cluster={"account": 1234, "request_gpu": "TRUE"},
    )
    assert typed == settings(
        mapping={"device": "cpu"},
        reference={"covariates": ["donor"], "exclude_types": ["3", "doublet"]},
        cluster={"account": "1234", "request_gpu": True},
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"maping": {}}, "Unknown key 'maping'. Did you mean 'mapping'?"),
        ({"detection_alpha": 200}, "It belongs under 'mapping:'"),
        ({"mapping": None}, "mapping.cells_per_spot is not set"),
        ({"mapping": {"cells_per_spot": 0}}, "mapping.cells_per_spot is 0. It should be greater than 0"),
        ({"mapping": {"cells_per_spot": True}}, "a number is needed"),
        ({"mapping": {"cells_per_spot": float("nan")}}, "finite"),
        ({"mapping": {"device": "gpu"}}, "mapping.device is 'gpu'. It should be 'auto', 'cpu' or 'cuda'"),
        ({"reference": "reference.h5ad"}, "but it is a heading"),
        ({"reference": {"path": None}}, "Set 'path' to a single-cell reference, or 'signatures'"),
        ({"mapping": {"engine": "cell2location", "gpus": 2}}, "mapping.engine is cell2location, whose own training"),
        ({"nuclei": {"path": "a.csv", "column": "n"}}, "Keep one"),
        ({"cluster": {"gpu_model": "a100-80gb"}}, "cluster.constraint"),
    ],
)
def test_a_wrong_config_is_explained(changes, message):
    with pytest.raises(UserError, match=f"config.yaml: .*{re.escape(message)}"):
        settings(**changes)


def test_the_conda_environment_pins_what_the_package_allows():
    import tomllib

    from packaging.requirements import Requirement

    needed = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    pins = dict(
        pin.replace("[binary]", "").split("==")
        for pin in yaml.safe_load((ROOT / "envs/spotatlas.yaml").read_text())["dependencies"][-1]["pip"]
    )
    for requirement in needed:
        if not requirement.name.startswith(("snakemake", "packaging")):  # the launcher's own
            assert pins[requirement.name] in requirement.specifier
