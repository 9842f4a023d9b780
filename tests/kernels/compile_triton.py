"""Compile the Triton kernel for real cards, which needs none. A process of its own: the interpreter is global."""

import re
import subprocess
import tempfile

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from spotatlas.engine.kernels.gpu import WARPS, sweep_kernel, tile_shape

SMALLEST_SHARED_MEMORY = 99 * 1024  # of any card since the A100


def spilled_bytes(cubin):
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name])
    return int(re.search(rb"STACK:(\d+)", usage)[1])


for n_types in (2, 30, 64, 100, 200):
    constants = tile_shape(n_types) | {"WITH_VALUE": True, "WITH_GENES": True}
    signature = dict.fromkeys(sweep_kernel.arg_names, "*fp32") | dict.fromkeys(constants, "constexpr")
    signature |= {"counts": "*i16", "runs": "*i64", "value": "*fp64", "n_types": "i32", "n_genes": "i32"}
    # What a launch finds out by itself: PyTorch aligns its tensors, and the genes are padded.
    aligned = [number for number, (name, kind) in enumerate(signature.items()) if kind[0] == "*" or name == "n_genes"]
    source = ASTSource(sweep_kernel, signature, constants, {(each,): [["tt.divisibility", 16]] for each in aligned})
    for architecture in (80, 90):
        built = triton.compile(source, GPUTarget("cuda", architecture, 32), {"num_warps": WARPS})
        spilled, case = spilled_bytes(built.asm["cubin"]), f"sm_{architecture}, {n_types} types"
        assert spilled <= (0 if n_types <= 128 else 512), (case, spilled)
        assert ("mma" in built.asm["ptx"]) == (n_types <= 32), case
        assert built.metadata.shared <= SMALLEST_SHARED_MEMORY, (case, built.metadata.shared)
        print(f"{case}: {spilled} bytes spilled, {built.metadata.shared} of shared memory")
