"""The reference regression on 200,000 cells x 15,000 genes x 40 types x 20 batches, against stock's."""

from benchmarks import stock_step
from benchmarks.datasets import large_reference, many_sections
from benchmarks.harness import Project
from spotatlas.engine.regression import stock_steps

CELLS, GENES = 200_000, 15_000

path = str(large_reference(CELLS, GENES, n_types=40, n_batches=20))
config = many_sections(1, 50, GENES) | {
    "reference": {"path": path, "batch": "batch"},
    "genes": {"cell_count_cutoff": 0, "nonz_mean_cutoff": 0},  # both train on every gene
    "mapping": {"cells_per_spot": 8},
}
ours = Project("regression", config)
seconds, gb = ours.measure("results/signatures.csv")
print(ours.stages(), flush=True)
step = stock_step.measure("regression", "cpu", path)["seconds"]
stock = step * stock_steps(CELLS)
print(f"stock: {step:.2f} s a step x {stock_steps(CELLS):,} = {stock:,.0f} s (extrapolated)")
print(f"ours: {seconds:.0f} s and {gb:.2f} GB, {stock / seconds:.0f} times faster")
