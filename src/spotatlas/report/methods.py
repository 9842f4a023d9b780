"""A methods paragraph with its references, written from what the atlas records of its fits."""

from collections.abc import Iterable, Mapping
from typing import Any

from spotatlas.atlas.format import FittedModel, SignatureOrigin
from spotatlas.atlas.reader import AtlasFile
from spotatlas.config import Analysis
from spotatlas.core.messages import counted
from spotatlas.inputs.reference.gene_filter import LEAST_COUNTS
from spotatlas.plan.schema import Plan
from spotatlas.report.analysis_methods import REFERENCES, describe_analysis

_REFERENCES = {
    "Kleshchevnikov et al. 2022": "Kleshchevnikov V, et al. Cell2location maps fine-grained cell types in spatial "
    "transcriptomics. Nature Biotechnology 40, 661-671 (2022).",
    "Mölder et al. 2021": "Mölder F, et al. Sustainable data analysis with Snakemake. F1000Research 10, 33 (2021).",
}
_SIGNATURES = {
    "regression": "with cell2location's negative binomial regression, trained on sufficient statistics",
    "cell2location": "with cell2location's negative binomial regression",
    "means": "as the mean counts of each type",
}


def write_methods(
    atlas: AtlasFile, plan: Plan, analysis: Analysis, answers: Mapping[str, Any]
) -> tuple[str, list[str]]:
    in_use = set(atlas.obs["chunk"])
    models = [model for model in atlas.models if in_use & set(model.chunks)]
    sentences = [
        f"We mapped {len(atlas.cell_types)} cell types onto {counted(len(atlas.obs), 'spot')} of "
        f"{counted(len(atlas.sections), 'section')} with {_software(models)} under Snakemake "
        f"{atlas.about['versions']['snakemake']} (Mölder et al. 2021).",
        _signatures(atlas.signature_origin),
        *(
            sentence
            for batch in _batches(models)
            for sentence in _mapping(batch, atlas, is_only=len(batch) == len(models))
        ),
        *([f"We left out {counted(plan.n_dropped_spots, 'spot')}."] if plan.n_dropped_spots else []),
        _scale(atlas, models),
        _uncertainty(atlas),
        *describe_analysis(analysis, plan, answers),
    ]
    text = " ".join(sentences)
    return text, [reference for citation, reference in (_REFERENCES | REFERENCES).items() if citation in text]


def _software(models: list[FittedModel]) -> str:
    cell2location, pyro, torch, ours = (
        _each(model.training.versions[name] for model in models)
        for name in ("cell2location", "pyro-ppl", "torch", "spotatlas")
    )
    if models[0].tuned:
        return (
            f"the tuned model of spotatlas {ours}, which has cell2location's negative binomial likelihood "
            "(Kleshchevnikov et al. 2022), run"
        )
    return (
        f"the cell2location model (Kleshchevnikov et al. 2022; cell2location {cell2location}, Pyro {pyro}, "
        f"PyTorch {torch}), run by spotatlas {ours}"
    )


def _each(values: Iterable[object]) -> str:
    return " and ".join(dict.fromkeys(map(str, values)))


def _signatures(origin: SignatureOrigin) -> str:
    if origin.method not in _SIGNATURES:
        source = "supplied as a table" if origin.method == "given" else "those of an earlier atlas"
        return f"The cell types' expression signatures were {source}."
    cutoffs = ("cell_count_cutoff", "cell_percentage_cutoff2", "nonz_mean_cutoff")
    how = "by Poisson regression with empirical Bayes shrinkage" if origin.is_direct else _SIGNATURES[origin.method]
    return (
        f"Signatures were estimated from the single-cell reference {how}"
        f"{', adjusting for ' + ', '.join(origin.effects) if origin.effects else ''}, after filtering genes "
        f"({', '.join(f'{name} {origin.gene_filter[name]:g}' for name in cutoffs)}"
        f"{f'; at least {LEAST_COUNTS} counts in one type, or a marker of one' if origin.drops_noisy else ''}"
        f"{'; mitochondrial genes removed' if origin.gene_filter['drop_mitochondrial'] else ''})"
        f"{', which was not applied to the genes that the sections express most' if origin.spares_panel else ''}."
    )


def _batches(models: list[FittedModel]) -> list[list[FittedModel]]:
    """The models that one run fitted to one assay. They have sections in common, and no other run's have."""
    batches: list[list[FittedModel]] = []
    for model in models:
        if batches and set(model.sections) & set(batches[-1][0].sections):
            batches[-1].append(model)
        else:
            batches.append([model])
    return batches


def _mapping(batch: list[FittedModel], atlas: AtlasFile, *, is_only: bool) -> list[str]:
    first, n_chunks = batch[0], sum(len(model.chunks) for model in batch)
    training, names = first.training, first.sections
    assay = f" of the assay {first.assay}" if atlas.obs["assay"].nunique() > 1 else ""
    which = "Sections" if is_only else f"{counted(len(names), 'section')}{assay} ({', '.join(names)})"
    shared = "gene parameters" if first.tuned else "gene and section parameters"
    sharing = f"sharing their {shared}" if training.shares_globals else "each with its own parameters"
    how = "jointly" if n_chunks == 1 else f"in {n_chunks} chunks of spots, stratified by section and {sharing},"
    if training.is_extension:
        how = f"later, with the gene-level parameters fixed at those of an earlier fit, {how}"
    engine = "spotatlas's fused engine" if training.engine == "fused" else "cell2location's own training loop"
    steps = max(model.training.steps or 0 for model in batch)
    length = f" for up to {steps:,} steps" if steps else ""
    sentences = [
        f"{which} {'was' if len(names) == 1 and not is_only else 'were'} fitted {how} on {_genes(first)} genes, "
        f"with {_priors(first)} and {_alphas(first)}.",
        _learnt(first) if first.tuned else f"Variational inference used {engine}{length}, with seed {training.seed}.",
    ]
    if training.held_background:
        sentences.append(
            "As the sections differed in ways that no cell type explained, the mean and the shape of the background's "
            "prior were held at 1.5% of the reference's expression and at 0.3, where cell2location learns them."
        )
    if errors := [model.training.nuclei_error for model in batch if model.training.nuclei_error]:
        use = "set each counted spot's total after the fit" if first.tuned else "informed the fit"
        sentences.append(f"Nuclei counts {use}, with a relative error of {errors[0]:g}.")
    return sentences


def _genes(model: FittedModel) -> str:
    n_fitted = len(model.tuned.get("genes", model.genes))
    return (
        f"{n_fitted:,}"
        if n_fitted == len(model.genes)
        else f"the {n_fitted:,} most informative of {len(model.genes):,}"
    )


def _learnt(model: FittedModel) -> str:
    n_unknown = len(model.tuned["populations"])
    return (
        f"Each gene's detection factor was learnt from a sample of spots (seed {model.training.seed}), which held "
        f"{counted(n_unknown, 'population') if n_unknown else 'no population'} that the reference lacks. Each spot was "
        f"then fitted by maximum likelihood, and {float(model.tuned['leak']):.0%} of its surroundings' mean counts "
        f"were taken off as leaked.{' Proportions are of the known types only.' if n_unknown else ''}"
    )


def _priors(model: FittedModel) -> str:
    cells = model.priors["cells_per_spot"]
    if model.training.priors == "cell2location":
        return f"N_cells_per_location = {cells:g}"
    return f"spotatlas's tuned priors for {cells:g} cells per spot"


def _uncertainty(atlas: AtlasFile) -> str:
    if atlas.models[0].tuned:
        return (
            "The proportions and their 90% intervals were read from each spot's fit by a network that was trained on "
            "simulated spots like the tissue's."
        )
    sources = "each spot's Fisher information and the uncertainty of each type's level"
    if (atlas.about["self_test"]["spots_from"] == "held-out cells").all():
        sources += ", with the variation between cells that mixtures of held-out reference cells showed"
    return f"The 90% intervals of the proportions combine {sources}."


def _alphas(model: FittedModel) -> str:
    by_value: dict[float, list[str]] = {}
    for section, alpha in zip(model.sections, model.training.detection_alpha, strict=True):
        by_value.setdefault(alpha, []).append(section)
    usual = max(by_value, key=lambda alpha: len(by_value[alpha]))
    others = "; ".join(f"{alpha:g} for {', '.join(names)}" for alpha, names in by_value.items() if alpha != usual)
    return f"detection_alpha = {usual:g}{f' ({others})' if others else ''}"


def _scale(atlas: AtlasFile, models: list[FittedModel]) -> str:
    """An extension keeps the scale of its assay's first model."""
    firsts = [atlas.model_of(model.assay) or model for model in models]
    counted_nuclei = [bool(model.training.nuclei_error) for model in firsts]
    scales = ["the counted nuclei"] * any(counted_nuclei)
    scales += ["the expected mean number of cells per spot"] * (not all(counted_nuclei))
    own = ", or to a section's own mean where that was known" if "cells_per_spot" in atlas.obs else ""
    source = "follow each spot's counts" if models[0].tuned else "are posterior mean abundances"
    return f"Cell numbers {source}, rescaled to {' or '.join(scales)}{own}."
