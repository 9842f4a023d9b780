"""cell2location's own training loops, unchanged. We only watch them, and read the posterior from the guide."""

import math
import signal
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scvi
import torch
from anndata import AnnData
from cell2location.models import Cell2location, RegressionModel
from lightning.pytorch import Callback
from lightning.pytorch.plugins.environments import LightningEnvironment
from scipy import sparse

from spotatlas.config.fitting import STOCK_STEPS
from spotatlas.core.errors import UserError
from spotatlas.core.lognormal import LogNormal
from spotatlas.engine.block import posterior_of
from spotatlas.engine.devices import (
    bytes_of_the_caller,
    claim_device,
    describe_device,
    explaining_out_of_memory,
    peak_bytes,
)
from spotatlas.engine.fit import Fit, TrainingRecord
from spotatlas.engine.interface import Hardware, Problem
from spotatlas.engine.progress import Checkpoint, Progress
from spotatlas.engine.regression import STOCK_EPOCHS


class _Watcher(Callback):
    """Keeps the losses, reports progress, and saves and restores the state between epochs."""

    def __init__(self, n_epochs: int, checkpoint: Checkpoint | None) -> None:
        self._n_epochs, self._checkpoint = n_epochs, checkpoint
        self._saved = checkpoint.load() if checkpoint else None
        self.losses: list[float] = self._saved["losses"] if self._saved else []
        self._earlier_seconds = self._saved["seconds"] if self._saved else 0.0
        self._progress = Progress(len(self.losses))

    @property
    def seconds(self) -> float:
        return self._earlier_seconds + self._progress.seconds

    @property
    def epochs_left(self) -> int:
        """A resumed loop first runs one epoch in vain, to be restored at the very point where it was saved."""
        return self._n_epochs - len(self.losses) + bool(self._saved)

    def on_train_start(self, trainer: Any, plan: Any) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # Lightning's handler would make a killed job look successful

    def on_train_epoch_end(self, trainer: Any, plan: Any) -> None:
        if saved := self._saved:
            plan.module.guide.load_state_dict(saved["guide"])
            plan.optim.optim_objs.clear()  # Pyro gives a saved state only to optimisers that it has yet to make
            plan.optim.set_state(saved["optimiser"])
            for generator, state in zip(_generators(plan.device), saved["generators"], strict=False):
                generator.set_state(state)
            self._saved = None
            return
        self.losses.append(float(np.mean([float(step["loss"]) for step in plan.training_step_outputs])))
        if not math.isfinite(self.losses[-1]):
            raise UserError(f"cell2location's loss is not finite at step {len(self.losses)}. Use the fused engine.")
        self._progress.report(len(self.losses), self._n_epochs, self.losses[-1])
        if self._checkpoint and self._checkpoint.is_due and len(self.losses) < self._n_epochs:
            self._checkpoint.save(
                lambda: {
                    "step": len(self.losses),
                    "losses": self.losses,
                    "seconds": self.seconds,
                    "guide": plan.module.guide.state_dict(),
                    "optimiser": plan.optim.get_state(),
                    "generators": [generator.get_state() for generator in _generators(plan.device)],
                }
            )


def _generators(device: torch.device) -> list[torch.Generator]:
    return [torch.default_generator, *([torch.cuda.default_generators[device.index]] if device.type == "cuda" else [])]


def _train(model: Any, device: torch.device, n_epochs: int, checkpoint: Checkpoint | None = None) -> _Watcher:
    watcher = _Watcher(n_epochs, checkpoint)
    with explaining_out_of_memory(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")  # advice on scvi's use of it, which users cannot take
        model.train(
            max_epochs=watcher.epochs_left,
            accelerator=device.type,
            callbacks=[watcher],
            enable_progress_bar=False,
            plugins=[LightningEnvironment()],  # or Lightning detects Slurm, and takes over its signals
        )
    return watcher


def posteriors(guide: Any) -> dict[str, LogNormal]:
    parameters = {name.removesuffix("_unconstrained"): tensor for name, tensor in guide.named_parameters()}
    sites = [name.removeprefix("locs.") for name in parameters if name.startswith("locs.")]
    return {site: posterior_of(parameters[f"locs.{site}"], parameters[f"scales.{site}"]) for site in sites}


def build_model(problem: Problem) -> Cell2location:
    counts = sparse.vstack([b.astype(np.float32) for section in problem.sections for b in section.blocks()], "csr")
    adata = AnnData(counts)
    codes = np.repeat(np.arange(len(problem.sections)), [len(section) for section in problem.sections])
    adata.obs["section"] = pd.Categorical(codes)
    Cell2location.setup_anndata(adata, batch_key="section")
    signatures = pd.DataFrame(problem.signatures, index=adata.var_names)
    # cell2location takes the detection prior from the spots that it is given; the correction makes it the assay's.
    own_mean = counts.sum(1).mean() / problem.cells_per_spot / signatures.sum(0).mean()
    return Cell2location(
        adata,
        signatures,
        N_cells_per_location=float(problem.cells_per_spot),
        detection_alpha=dict(enumerate(problem.detection_alpha)),
        detection_mean_correction=np.float32(problem.detection_mean / own_mean),
    )


def fit(problem: Problem, hardware: Hardware, checkpoint: Path) -> Fit:
    device = claim_device(hardware)
    not_ours = bytes_of_the_caller(device)
    scvi.settings.seed = problem.seed
    model = build_model(problem)
    watcher = _train(model, device, problem.max_steps or STOCK_STEPS, Checkpoint(checkpoint))
    n_steps, stride = len(watcher.losses), max(1, len(watcher.losses) // 500)
    record = TrainingRecord(
        engine="cell2location",
        device=describe_device(device),
        kernel="dense PyTorch",
        steps=n_steps,
        seconds=watcher.seconds,
        peak_bytes=peak_bytes(device) - not_ours,
        loss_steps=list(range(1, n_steps + 1, stride)),
        losses=watcher.losses[::stride],
    )
    return Fit(posteriors(model.module.guide), record)


def build_regression(cells: AnnData) -> RegressionModel:
    covariates = [column for column in cells.obs if column.startswith("covariate_")]
    RegressionModel.setup_anndata(
        cells, batch_key="batch", labels_key="label", categorical_covariate_keys=covariates or None
    )
    return RegressionModel(cells)


def fit_stock_regression(cells: AnnData, *, hardware: Hardware, seed: int) -> np.ndarray:
    """Types x genes."""
    device = claim_device(hardware)
    scvi.settings.seed = seed
    model = build_regression(cells)
    _train(model, device, STOCK_EPOCHS)
    return posteriors(model.module.guide)["per_cluster_mu_fg"].mean()
