"""The job that `spotatlas doctor --gpu` sends: python -m spotatlas.engine.probe DEVICE."""

import logging
import sys

import numpy as np
import torch
from scipy import sparse

from spotatlas.core.errors import UserError
from spotatlas.core.units import GIB
from spotatlas.engine.devices import claim_device, describe_device
from spotatlas.engine.interface import Hardware
from spotatlas.engine.kernels.choice import TOLERANCE, disagreement, fastest_kernel
from spotatlas.engine.kernels.counts import Counts


def probe(device_name: str) -> str:
    device = claim_device(Hardware(device_name, was_given_gpu=True))
    block = sparse.csr_matrix(np.random.default_rng(0).poisson(1, (333, 500)))
    counts = Counts([[block], [block]], sizes=[333, 333], n_genes=500, device=device)
    kernel = fastest_kernel(counts, n_types=30)
    error = disagreement(kernel, counts, n_types=30)
    found = describe_device(device)
    if device.type == "cuda":
        found += f" with {torch.cuda.get_device_properties(device).total_memory / GIB:.1f} GiB"
    if not error < TOLERANCE:
        raise UserError(f"{found}: the {kernel.name} kernel is off by {error:.0e}. Set mapping.device to cpu.")
    return f"{found}: the {kernel.name} kernel runs, and equals the reference path within {error:.0e}"


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    try:
        print(probe(sys.argv[1]))
    except UserError as failure:
        sys.exit(str(failure))
