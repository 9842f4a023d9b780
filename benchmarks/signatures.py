"""The regression from sufficient statistics against cell2location's 250 epochs, on a real reference."""

import argparse

import numpy as np

from benchmarks.harness import CORES
from benchmarks.measures import correlation
from spotatlas.config import Genes, Reference
from spotatlas.engine.interface import Hardware
from spotatlas.engine.regression import fit_regression
from spotatlas.engine.stock import fit_stock_regression
from spotatlas.inputs.reference.summary import load_reference_cells, summarise_reference


def agreement(reference: Reference, threads: int) -> tuple[float, float]:
    """The correlation of the log signatures, and the median ratio of the largest hundredth of them."""
    summary, hardware = summarise_reference(reference, Genes()), Hardware("cpu", threads)
    ours = fit_regression(summary, start=summary.cluster_means(), hardware=hardware, seed=0)
    stock = fit_stock_regression(load_reference_cells(reference, Genes()), hardware=hardware, seed=0)
    largest = stock >= np.quantile(stock, 0.99)
    return correlation(np.log(ours), np.log(stock)), float(np.median(ours[largest] / stock[largest]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--batch")
    print("log r {:.4f}, ratio of the largest {:.4f}".format(*agreement(Reference(**vars(parser.parse_args())), CORES)))
