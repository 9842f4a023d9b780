import logging
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import spotatlas
from spotatlas.engine.kernels.choice import faster_of, triton_or_pytorch
from spotatlas.engine.kernels.cpu import CpuKernel
from spotatlas.engine.kernels.likelihood import Likelihood
from spotatlas.engine.kernels.tiled import TiledKernel
from tests.kernels.cases import DEVICE, KERNELS, dense_answer, problem, relative_error, resident

CASES = {
    "one spot": ((1,), 5, 2, False),
    "ragged": ((97, 1, 0, 130), 131, 7, False),
    "large counts": ((50, 23), 70, 30, True),
    "200 types": ((21, 18), 40, 200, False),
}


def evaluate(likelihood, factors, device, *, frozen_genes=False):
    leaves = [tensor.to(device).clone() for tensor in factors]
    wanted = [leaf.requires_grad_() for leaf in (leaves[:2] if frozen_genes else leaves)]
    value = likelihood(*leaves)
    return value, torch.autograd.grad(value, wanted)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("kernel", KERNELS)
def test_value_and_gradients_equal_the_dense_likelihood(kernel, case):
    sizes, n_genes, n_types, large = CASES[case]
    dense, factors = problem(sizes, n_genes, n_types, large=large)
    kernel_class, device = KERNELS[kernel]()
    counts = resident(dense, sizes, device)

    value, gradients = evaluate(Likelihood(counts, kernel_class(counts)), factors, device)

    expected_value, expected = dense_answer(dense, sizes, factors)
    assert relative_error(value, expected_value) < 1e-5
    for factor, found, wanted in zip(factors, gradients, expected, strict=True):
        # Training sees the gradient for the logarithm of each factor.
        assert relative_error(found.cpu() * factor, wanted * factor) < 1e-4


@pytest.mark.parametrize("kernel", KERNELS)
def test_spot_gradients_do_not_need_the_value_or_the_gene_gradients(kernel):
    dense, factors = problem((40, 61), 90, 11)
    kernel_class, device = KERNELS[kernel]()
    counts = resident(dense, (40, 61), device)
    likelihood = Likelihood(counts, kernel_class(counts))
    likelihood.with_value = False

    _, gradients = evaluate(likelihood, factors, device, frozen_genes=True)

    for found, wanted in zip(gradients, dense_answer(dense, (40, 61), factors)[1][:2], strict=True):
        assert relative_error(found, wanted) < 1e-4


@pytest.mark.parametrize("kernel", KERNELS)
def test_vanishing_dispersion_and_ambient_stay_finite(kernel):
    dense, factors = problem((30,), 20, 3)
    factors.dispersion[0, :5] = factors.ambient[0, 3:8] = factors.expression[:, 3:8] = 0
    kernel_class, device = KERNELS[kernel]()
    counts = resident(dense, (30,), device)

    value, gradients = evaluate(Likelihood(counts, kernel_class(counts)), factors, device)

    assert all(tensor.isfinite().all() for tensor in (value, *gradients))


def test_counts_take_two_bytes_and_stay_exact():
    dense, _ = problem((50, 23), 70, 3, large=True)
    counts = resident(dense, (50, 23))

    restored = counts.stored[:, :70].double()
    restored[counts.excess_spot, counts.excess_gene] += counts.excess

    assert counts.stored.element_size() == 2
    assert restored.tolist() == dense.tolist()


def test_cpu_kernel_follows_the_thread_count_and_repeats_its_bits():
    dense, factors = problem((300, 5, 200), 64, 5)
    counts, before = resident(dense, (300, 5, 200)), torch.get_num_threads()
    try:
        runs = []
        for threads in (1, 2, 2):
            torch.set_num_threads(threads)
            runs.append(evaluate(Likelihood(counts, CpuKernel(counts)), factors, "cpu")[1])
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)

    for one, two, again in zip(*runs, strict=True):
        assert torch.equal(two, again)
        assert relative_error(one, two.double()) < 1e-4


def test_triton_is_chosen_where_it_runs():
    pytest.importorskip("triton")
    assert triton_or_pytorch(resident(problem((9,), 20, 3)[0], (9,), DEVICE), 3).name == "Triton"


def test_the_faster_kernel_is_taken():
    class Slow(TiledKernel):
        def __call__(self, *arguments, **options):
            time.sleep(0.25)
            return super().__call__(*arguments, **options)

    counts = resident(problem((9,), 20, 3)[0], (9,), DEVICE)
    quick, slow = TiledKernel(counts), Slow(counts)
    assert faster_of([slow, quick], counts, 3) is faster_of([quick, slow], counts, 3) is quick


def test_pytorch_takes_over_where_triton_cannot_run(caplog):
    counts = resident(problem((9,), 20, 3)[0], (9,), DEVICE)
    with caplog.at_level(logging.WARNING):
        assert isinstance(triton_or_pytorch(counts, n_types=300), TiledKernel)
    assert "Triton cannot run here" in caplog.text


@pytest.mark.slow
def test_triton_compiles_for_a100_and_h100():
    pytest.importorskip("triton")
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    done = subprocess.run(
        [sys.executable, "-m", "tests.kernels.compile_triton"], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("bytes spilled") == 10


@pytest.mark.slow
def test_compiled_code_is_cached_where_the_install_is_read_only(tmp_path):
    shutil.copytree(
        Path(spotatlas.__file__).parent / "engine", tmp_path / "spotatlas/engine", ignore=lambda *_: ["__pycache__"]
    )
    (tmp_path / "spotatlas/__init__.py").touch()
    (tmp_path / "spotatlas/engine/kernels/__pycache__").touch()  # not even root can write into a file
    code = "from spotatlas.engine.kernels.cpu import _sweep; print(_sweep.stats.cache_path)"
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}

    cache = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True)

    assert cache.startswith(str(tmp_path / "cache"))
