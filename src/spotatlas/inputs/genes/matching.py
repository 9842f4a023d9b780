"""Find the genes that the reference shares with every section of an assay."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from spotatlas.config.limits import FEW_SHARED_GENES, MIN_SHARED_GENES
from spotatlas.core.errors import UserError
from spotatlas.core.messages import counted, listing
from spotatlas.inputs.genes.names import dates_among, row_names, unambiguous

_SPECIES = {"ENSG": "human", "ENSMUSG": "mouse", "ENSRNOG": "rat", "ENSDARG": "zebrafish", "ENSSSCG": "pig"}


@dataclass(frozen=True)
class GeneMatch:
    names: list[str]
    """The shared genes, in the reference's order."""
    columns: dict[str, np.ndarray]
    """For each section, the stored position of each shared gene."""
    removed: dict[str, int]
    """How many of the reference's genes each step removed."""
    costliest_section: tuple[str, int] | None
    """The section that lacks the most genes that others have, and how many. None if all have the same."""
    warnings: list[str]


def match_genes(reference: pd.DataFrame, sections: dict[str, pd.DataFrame], *, reference_file: str) -> GeneMatch:
    """Match on Ensembl IDs where both sides have them, else on symbols. A repeated name matches nothing."""
    keys = unambiguous(reference)
    positions = {name: _positions(keys, unambiguous(genes)) for name, genes in sections.items()}
    found = np.array([columns >= 0 for columns in positions.values()])
    shared, anywhere = found.all(axis=0), found.any(axis=0)
    lacking = (anywhere & ~found).sum(axis=1)
    worst = list(sections)[int(lacking.argmax())]
    costliest = (worst, int(lacking.max())) if lacking.any() else None

    repeated = row_names(keys).eq("").to_numpy()
    for name, genes in sections.items():
        twice = genes["symbol"][genes["symbol"].duplicated() & genes["symbol"].ne("")]
        repeated = repeated | (keys["symbol"].isin(twice).to_numpy() & (positions[name] < 0))
    removed = {
        "name shared by several genes": int(repeated.sum()),
        "in no section": int((~anywhere & ~repeated).sum()),
        "missing from some sections": int((anywhere & ~shared & ~repeated).sum()),
    }

    warnings = _date_warnings(reference, sections, reference_file)
    n_shared = int(shared.sum())
    if n_shared < FEW_SHARED_GENES:
        cause = _why_so_few(reference, sections[worst], worst, costliest, n_shared)
        opening = f"{reference_file} shares only {counted(n_shared, 'gene')} with the sections"
        if n_shared < MIN_SHARED_GENES:
            raise UserError(f"{opening}, and at least {MIN_SHARED_GENES} are needed. {cause}")
        warnings.append(f"{opening}. With fewer than {FEW_SHARED_GENES}, similar types are hard to tell apart. {cause}")
    elif costliest and costliest[1] > n_shared / 2:
        warnings.append(_other_panel(*costliest))
    return GeneMatch(
        names=reference["name"][shared].tolist(),
        columns={name: columns[shared] for name, columns in positions.items()},
        removed=removed,
        costliest_section=costliest,
        warnings=warnings,
    )


def _positions(reference: pd.DataFrame, section: pd.DataFrame) -> np.ndarray:
    """Where the section stores each gene of the reference, or -1."""

    def look_up(key: str) -> np.ndarray:
        named = np.flatnonzero(section[key].to_numpy() != "")
        return np.append(named, -1)[pd.Index(section[key].to_numpy()[named]).get_indexer(reference[key])]

    by_id, by_symbol = look_up("id"), look_up("symbol")
    both_have_ids = reference["id"].ne("").to_numpy() & section["id"].ne("").to_numpy()[by_symbol]
    by_symbol[both_have_ids | np.isin(by_symbol, by_id)] = -1
    return np.where(by_id >= 0, by_id, by_symbol)


def _date_warnings(reference: pd.DataFrame, sections: dict[str, pd.DataFrame], reference_file: str) -> list[str]:
    panels = defaultdict(list)
    for name, genes in sections.items():
        panels[tuple(genes["symbol"][genes["id"] == ""])].append(name)
    places = {f"Section {listing(names)}": symbols for symbols, names in panels.items()}
    return [
        f"{place}: {counted(len(dates), 'gene name')} turned into dates by a spreadsheet ({listing(dates)}) cannot be "
        "matched. Export the genes again without opening them in one."
        for place, symbols in {reference_file: tuple(reference["symbol"]), **places}.items()
        if (dates := dates_among(symbols))
    ]


def _other_panel(section: str, n_lacking: int) -> str:
    return (
        f"Section '{section}' lacks {counted(n_lacking, 'gene')} that other sections have. If it was measured with "
        "another panel, give it its own assay in the sample sheet, or leave it out."
    )


def _why_so_few(
    reference: pd.DataFrame, section: pd.DataFrame, name: str, costliest: tuple[str, int] | None, n_shared: int
) -> str:
    sides = f"It has {_appearance(reference)}; section '{name}' has {_appearance(section)}."
    ours, theirs = _species(reference), _species(section)
    symbols = [set(genes["symbol"]) - {""} for genes in (reference, section)]
    in_any_case = {symbol.upper() for symbol in symbols[0]} & {symbol.upper() for symbol in symbols[1]}
    if ours and theirs and ours != theirs:
        cause = f"They look like different species, {ours} and {theirs}. Use a reference of the sections' species."
    elif len(in_any_case) > 2 * len(symbols[0] & symbols[1]) + 5:
        cause = (
            f"{len(in_any_case):,} symbols differ only in letter case, so they look like different species, as with "
            "human CD3D and mouse Cd3d. Use a reference of the sections' species, or rename its genes to orthologues."
        )
    elif not any(_mostly(reference, key) and _mostly(section, key) for key in ("id", "symbol")):
        cause = "Give both the same kind of name: an .h5ad file can hold IDs in var['gene_ids'] beside its symbols."
    elif costliest and costliest[1] > n_shared / 2:
        cause = _other_panel(*costliest)
    else:
        cause = "Use files with all their genes, not a selection, and with the same kind of gene name."
    return f"{sides} {cause}"


def _mostly(genes: pd.DataFrame, key: str) -> bool:
    return bool(genes[key].ne("").mean() > 0.5)


def _appearance(genes: pd.DataFrame) -> str:
    kinds = [
        f"{kind} like {listing(genes[key][genes[key] != ''][:3])}"
        for key, kind in (("symbol", "symbols"), ("id", "Ensembl IDs"))
        if _mostly(genes, key)
    ]
    return f"{counted(len(genes), 'gene')}, with {' and '.join(kinds) or 'few names'}"


def _species(genes: pd.DataFrame) -> str | None:
    if not _mostly(genes, "id"):
        return None
    prefix = genes["id"][genes["id"] != ""].str.rstrip("0123456789").mode()[0]
    return _SPECIES.get(prefix, prefix)
