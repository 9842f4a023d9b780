"""Compile the Triton kernel for real cards, which needs none. A process of its own: the interpreter is global."""

import re
import subprocess
import tempfile
from itertools import product

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from spotatlas.engine.kernels.gpu import launch_options

SMALLEST_SHARED_MEMORY = 99 * 1024  # of any card since the A100


def spilled_bytes(cubin):
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name])
    return int(re.search(rb"STACK:(\d+)", usage)[1])


POINTERS = {"table": "*u8", "genes": "*i32", "value": "*fp64"} | dict.fromkeys(
    ["runs", "tiles", "starts", "sections"], "*i64"
)
NUMBERS = dict.fromkeys(["n_tiles", "n_types", "n_genes", "width"], "i32")


def build(kernel, options, architecture):
    constants = {name: options.get(name, True) for name in kernel.arg_names if name.isupper()}
    kinds = POINTERS | NUMBERS | dict.fromkeys(constants, "constexpr")
    signature = {name: kinds.get(name, "*fp32") for name in kernel.arg_names}
    # What a launch finds out by itself: PyTorch aligns its tensors, and the genes are padded.
    aligned = [
        at for at, (name, kind) in enumerate(signature.items()) if kind[0] == "*" or name in ("n_genes", "width")
    ]
    source = ASTSource(kernel, signature, constants, {(each,): [["tt.divisibility", 16]] for each in aligned})
    return triton.compile(source, GPUTarget("cuda", architecture, 32), {"num_warps": options["num_warps"]})


if __name__ == "__main__":
    for n_types, architecture in product((2, 30, 64, 100, 200), (80, 90, 100)):
        for kernel, options in launch_options(n_types).items():
            built, case = build(kernel, options, architecture), f"{kernel.__name__}, sm_{architecture}, {n_types} types"
            spilled = spilled_bytes(built.asm["cubin"])
            assert spilled <= (0 if n_types <= 128 else 512), (case, spilled)
            assert ("mma" in built.asm["ptx"]) == (options.get("PRECISION") == "tf32x3"), case
            assert not re.search("wgmma|tcgen05", built.asm["ptx"]), case  # Triton has open faults in both
            assert built.metadata.shared <= SMALLEST_SHARED_MEMORY, (case, built.metadata.shared)
            print(f"{case}: {spilled} bytes spilled, {built.metadata.shared} of shared memory")
