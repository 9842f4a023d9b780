import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import spotatlas
from spotatlas.engine.kernels.sweep import Part, Sweep, Wanted
from tests.kernels.cases import KERNELS, problem, relative_error

CASES = {
    "one spot": lambda: problem((1,), 5, 2),
    "ragged": lambda: problem((97, 1, 0, 130), 131, 7),
    "large counts": lambda: problem((50, 23), 70, 30, large=True),
    "sparse": lambda: problem((37, 0, 20), 300, 19, is_sparse=True),
    "sparse, with large counts": lambda: problem((30,), 700, 3, large=True, is_sparse=True),
    "50 types": lambda: problem((21, 18), 140, 50, is_sparse=True),
    "100 types": lambda: problem((21,), 40, 100),
    "200 types": lambda: problem((21, 18), 40, 200, large=True),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("kernel", KERNELS)
def test_value_and_gradients_equal_the_dense_likelihood(kernel, name):
    case = CASES[name]()
    likelihood, factors = case.on(kernel)

    errors = case.errors(likelihood(factors, Wanted()), case.answer())

    assert len(errors) == len(Sweep._fields)
    assert errors["value"] < 1e-5
    assert all(error < 1e-4 for error in errors.values()), errors


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("kernel", KERNELS)
def test_spot_gradients_do_not_need_the_value_or_the_gene_gradients(kernel, is_sparse):
    case = problem((40, 21), 90, 11, is_sparse=is_sparse)
    likelihood, factors = case.on(kernel)

    found, expected = likelihood(factors, Wanted(value=False, genes=False)), case.answer()

    assert relative_error(found.d_amounts, expected.d_amounts) < 1e-4
    assert relative_error(found.d_detection, expected.d_detection) < 1e-4


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("kernel", KERNELS)
def test_weighted_parts_add_up_to_the_whole(kernel, is_sparse):
    case = problem((70, 1, 33), 130, 5, is_sparse=is_sparse)
    likelihood, factors = case.on(kernel)

    def in_parts(laid_out, wanted):
        out, (first, sizes, _) = Sweep.zeros(laid_out), likelihood.counts.whole.spots.T
        for offset in range(3):
            spots = np.column_stack([first + offset, (sizes - offset + 2) // 3, [3, 3, 3]])
            for tiles in ([0, 2], [1]):
                part = Part(spots, np.array(tiles), np.full(len(tiles), 1 / 3, np.float32))
                likelihood.kernel.add_part(out, laid_out, part, wanted)
        return out

    errors = case.errors(likelihood.completed(factors, Wanted(), in_parts), case.answer())

    assert all(error < 1e-4 for error in errors.values()), errors


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("kernel", KERNELS)
def test_vanishing_dispersion_and_ambient_stay_finite(kernel, is_sparse):
    case = problem((30,), 90, 3, is_sparse=is_sparse)
    case.factors.dispersion[0, :25] = case.factors.ambient[0, 15:40] = case.signatures[15:40] = 0
    likelihood, factors = case.on(kernel)

    assert all(tensor.isfinite().all() for tensor in likelihood(factors, Wanted()))


@pytest.mark.parametrize(("is_sparse", "width"), [(False, 320), (True, 64)])
def test_counts_take_one_byte_or_none_and_stay_exact(is_sparse, width):
    case = problem((50, 23), 300, 3, large=True, is_sparse=is_sparse)
    counts = case.counts()

    restored = torch.nn.functional.pad(counts.table.double(), (0, 320 - width))
    spots = torch.arange(73).repeat_interleave(counts.listed_starts.diff())
    restored[spots, counts.listed_genes] += counts.listed_counts

    assert counts.table.nbytes == 73 * width
    assert restored[:, :300].tolist() == case.dense[:, counts.layout.order].tolist()


@pytest.mark.parametrize("is_sparse", [False, True])
def test_cpu_kernel_follows_the_thread_count_and_repeats_its_bits(is_sparse):
    case, before = problem((2100, 0, 5, 400), 640, 5, is_sparse=is_sparse), torch.get_num_threads()
    likelihood, factors = case.on("numba")
    try:
        runs = []
        for threads in (1, 3, 3):
            torch.set_num_threads(threads)
            runs.append(likelihood(factors, Wanted()))
    finally:
        torch.set_num_threads(before)

    assert not torch.equal(runs[0].d_log_level, runs[1].d_log_level)
    assert all(map(torch.equal, runs[1], runs[2]))
    assert max(case.errors(runs[0], runs[1]).values()) < 1e-4


class Operations(TorchDispatchMode):
    """Lists PyTorch's operations, each of which a GPU would launch."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.seen.append(operation)
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("is_sparse", [False, True])
def test_the_pytorch_kernels_operations_do_not_grow_with_the_sections(is_sparse):
    def operations(n_sections):
        likelihood, factors = problem((2000 // n_sections,) * n_sections, 200, 5, is_sparse=is_sparse).on("pytorch")
        with Operations() as made:
            likelihood(factors, Wanted())
        return made.seen

    assert operations(2) == operations(100)


@pytest.mark.slow
def test_triton_compiles_for_the_a100_the_h100_and_blackwell():
    pytest.importorskip("triton")
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    done = subprocess.run(
        [sys.executable, "-m", "tests.kernels.compile_triton"], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("bytes spilled") == 45


@pytest.mark.slow
def test_compiled_code_is_cached_where_the_install_is_read_only(tmp_path):
    shutil.copytree(
        Path(spotatlas.__file__).parent, tmp_path / "spotatlas", ignore=lambda *_: ["__pycache__", "workflow"]
    )
    (tmp_path / "spotatlas/engine/kernels/__pycache__").touch()  # not even root can write into a file
    code = "from spotatlas.engine.kernels.cpu_list import sweep_list; print(sweep_list.stats.cache_path)"
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache"), "PYTHONPATH": ""}

    cache = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True)

    assert cache.startswith(str(tmp_path / "cache"))
