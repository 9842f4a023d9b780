"""The plan in words."""

from spotatlas.core.messages import counted, listing
from spotatlas.core.units import GIB
from spotatlas.plan.schema import Assay, Plan

REFIT_NOTICE = (
    "The last results come from an earlier version of the model, so the sections are fitted again. "
    "Those results are kept in results/previous/."
)
_MEMORY = {
    "stated": "from chunking.memory_gb",
    "detected": "detected at the first run; chunking.memory_gb overrides it",
    "assumed": "assumed; chunking.memory_gb overrides it",
}


def describe(plan: Plan) -> str:
    n_sections = sum(len(assay.sections) for assay in plan.assays)
    fit = "The fit runs" if plan.is_tuned else f"The {plan.engine} engine trains"
    lines = [
        f"{counted(plan.n_spots, 'spot')} in {counted(n_sections, 'section')}, "
        f"and {counted(len(plan.cell_types), 'cell type')} from {plan.reference}.",
        f"Cell types: {listing(plan.cell_types, most=len(plan.cell_types))}.",
        f"{fit} on {'a GPU' if plan.device == 'cuda' else 'the CPU'} "
        f"with up to {plan.memory_gb:g} GiB ({_MEMORY[plan.memory_source]}).",
    ]
    if plan.replaces_earlier_model:
        lines.append(REFIT_NOTICE)
    if plan.signatures_share_a_total:
        lines.append("The signatures are all scaled to one total, so the results are shares of RNA, not of cells.")
    if plan.n_dropped_spots:
        lines.append(f"Dropped: {counted(plan.n_dropped_spots, 'spot')}, listed in results/dropped_spots.csv.")
    lines += [f"Left out: the type '{name}' ({reason})." for name, reason in plan.left_out_types.items()]
    for assay in plan.assays:
        lines += ["", *_describe_assay(plan, assay)]
    if plan.warnings:
        lines += ["", *(f"Warning: {warning}" for warning in plan.warnings)]
    return "\n".join(lines) + "\n"


def _describe_assay(plan: Plan, assay: Assay) -> list[str]:
    chunks = [chunk for chunk in plan.chunks if chunk.assay == assay.name]
    lines = [
        f"Assay '{assay.name}': {counted(len(assay.sections), 'section')}, {counted(assay.n_genes, 'gene')}, "
        f"{counted(len(chunks), 'chunk')}."
    ]
    lines += [f"  Genes removed, {step}: {n_genes:,}" for step, n_genes in assay.removed_genes.items() if n_genes]
    if assay.costliest_section:
        section, n_genes = assay.costliest_section
        lines.append(f"  The section that cost the most genes is '{section}': {n_genes:,}.")
    if assay.finished_sections:
        lines.append(f"  Taken from the finished atlas: {listing(assay.finished_sections)}.")
    if assay.globals_chunks and plan.is_tuned:
        lines.append("  One job first learns the parameters that all chunks share, from a sample of every section.")
    elif assay.globals_chunks:
        lines.append("  Each chunk is fitted twice: first for the parameters that all share, then for its spots.")
    lines += [
        f"  Chunk {chunk.name}: {counted(chunk.n_spots, 'spot')}, about {chunk.estimated_bytes / GIB:.1f} GiB "
        f"and {counted(max(1, round(chunk.minutes[plan.device])), 'minute')}."
        for chunk in chunks
    ]
    return lines
