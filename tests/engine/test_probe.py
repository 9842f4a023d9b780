import sysconfig
from shutil import which

import numpy as np
import pytest
import torch

from spotatlas.core.errors import UserError
from spotatlas.core.files import read_json
from spotatlas.engine import devices, probe
from spotatlas.engine.interface import Hardware

without_a_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")


@without_a_gpu
@pytest.mark.parametrize(
    ("cuda", "driver", "needed"), [("13.0", "570.86.15", 580), ("13.0", "580.65.06", None), ("12.6", "470.82", 525)]
)
def test_an_old_driver_is_named_by_the_doctor_and_by_a_fit(monkeypatch, cuda, driver, needed):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    for module in (devices, probe):
        monkeypatch.setattr(module, "driver_version", lambda: driver)
    assert probe.check_driver()[1] == (not needed)
    with pytest.raises(UserError, match=f"needs driver {needed} or later, not {driver}" if needed else "sees no GPU"):
        devices.claim_device(Hardware("cuda"))


@pytest.mark.skipif(not which("gcc"), reason="needs gcc")
def test_a_missing_compiler_and_a_missing_header_are_told_apart(monkeypatch, tmp_path):
    monkeypatch.setattr(sysconfig, "get_path", lambda *_: str(tmp_path))
    assert "Triton needs Python.h" in probe.check_compiler()[2]
    (tmp_path / "Python.h").touch()
    assert probe.check_compiler()[1]
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "Triton needs gcc or clang" in probe.check_compiler()[2]


@pytest.mark.slow
@pytest.mark.parametrize("priors", ["cell2location", "tuned"])
def test_a_whole_fit_with_the_gpus_pytorch_code_passes_the_doctor_and_a_wrong_one_fails(monkeypatch, request, priors):
    problem = probe._simulate()[0]
    on_cpu = probe._fit(problem, priors, Hardware("cpu"))
    request.getfixturevalue("without_numba")
    off_cpu = probe._fit(problem, priors, Hardware("cpu", was_given_gpu=True))
    monkeypatch.setattr(probe, "_fit", lambda *given: on_cpu if given[-1].device == "cpu" else off_cpu)

    _, passed, found = probe.check_fit(priors, Hardware("cuda"))

    print(found)
    assert passed
    assert not np.array_equal(on_cpu[0], off_cpu[0])
    off_cpu[0][:, 0] *= 3
    assert not probe.check_fit(priors, Hardware("cuda"))[1]


@without_a_gpu
@pytest.mark.parametrize("priors", ["cell2location", "tuned"])
def test_a_fit_that_fails_on_the_device_is_a_finding(priors):
    _, passed, found = probe.check_fit(priors, Hardware("cuda"))
    assert not passed
    assert "should train on a GPU" in found


@pytest.mark.slow
def test_two_cards_give_the_tuned_answer_of_one(without_numba):
    problem = probe._simulate()[0]
    (one, _), (two, name) = (probe._fit(problem, "tuned", Hardware("cpu", ranks=n, was_given_gpu=True)) for n in (1, 2))
    assert name.endswith("x 2")
    np.testing.assert_allclose(two, one, atol=1e-5)


@without_a_gpu
def test_a_node_whose_gpu_cannot_be_used_still_reports_all_that_it_found(tmp_path):
    probe.probe(findings=tmp_path / "found.json", hardware=Hardware("auto", was_given_gpu=True))
    found = {name: (passed, text) for name, passed, text in read_json(tmp_path / "found.json")["findings"]}
    assert list(found) == ["Driver", "Compiler", "Device"]
    assert found["Device"][0] is False
    assert "should train on a GPU" in found["Device"][1]
