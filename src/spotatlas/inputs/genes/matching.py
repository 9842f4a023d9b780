"""Find the genes that the reference shares with every section of an assay."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from spotatlas.config.limits import FEW_SHARED_GENES, MIN_SHARED_GENES
from spotatlas.core.errors import UserError
from spotatlas.core.messages import counted, listing
from spotatlas.inputs.genes.names import dates_among, is_excluded, row_names, unambiguous
from spotatlas.inputs.genes.spelling import as_r_spells, lost_their_case, undecorated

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

    def without(self, genes: np.ndarray, *, step: str) -> "GeneMatch":
        """`genes` is a mask over the shared ones."""
        return replace(
            self,
            names=[name for name, is_out in zip(self.names, genes, strict=True) if not is_out],
            columns={name: columns[~genes] for name, columns in self.columns.items()},
            removed=self.removed | {step: int(genes.sum())},
        )


def match_genes(
    reference: pd.DataFrame,
    sections: dict[str, pd.DataFrame],
    *,
    reference_file: str,
    exclude: Sequence[str] = (),
) -> GeneMatch:
    """Match on Ensembl IDs where both sides have them, else on symbols. A repeated name matches nothing.

    A gene is left out if `exclude` names it as the reference does, or as a section does.
    """
    keys = unambiguous(reference)
    excluded, section_names = is_excluded(row_names(reference), exclude), []
    positions, notes = {}, defaultdict(list)
    repeated = row_names(keys).eq("").to_numpy()
    by_panel: dict[int, tuple[np.ndarray, str]] = {}
    for name, genes in sections.items():
        if (panel := hash((*genes["symbol"].tolist(), *genes["id"].tolist()))) not in by_panel:
            by_panel[panel] = _positions(keys, unambiguous(genes))
            section_names += row_names(genes).tolist()
            excluded |= np.append(is_excluded(row_names(genes), exclude), False)[by_panel[panel][0]]
            twice = genes["symbol"][genes["symbol"].duplicated() & genes["symbol"].ne("")]
            repeated = repeated | (keys["symbol"].isin(twice).to_numpy() & (by_panel[panel][0] < 0))
        positions[name], note = by_panel[panel]
        notes[note].append(name)
    found = np.array([columns >= 0 for columns in positions.values()])
    shared, anywhere = found.all(axis=0), found.any(axis=0)
    lacking = (anywhere & ~found).sum(axis=1)
    worst = list(sections)[int(lacking.argmax())]
    costliest = (worst, int(lacking.max())) if lacking.any() else None

    removed = {
        "name shared by several genes": int(repeated.sum()),
        "in no section": int((~anywhere & ~repeated).sum()),
        "missing from some sections": int((anywhere & ~shared & ~repeated).sum()),
    }

    if (excluded := excluded & shared).any():
        shared, removed["listed in genes.exclude"] = shared & ~excluded, int(excluded.sum())

    warnings = _date_warnings(reference, sections, reference_file)
    known = list(dict.fromkeys([*section_names, *row_names(reference)])) if exclude else []
    if idle := [pattern for pattern in exclude if not is_excluded(known, [pattern]).any()]:
        warnings.append(f"genes.exclude: {listing(idle)} names no gene of the sections. Check its spelling.")
    warnings += [f"{reference_file} and section {listing(names)}: {note}" for note, names in notes.items() if note]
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


def _positions(reference: pd.DataFrame, section: pd.DataFrame) -> tuple[np.ndarray, str]:
    """Where the section stores each gene of the reference, or -1; and a note, if it took more than their names."""
    by_id, by_symbol = (_look_up(reference[key].to_numpy(), section[key].to_numpy()) for key in ("id", "symbol"))
    has_id, note = [genes["id"].ne("").to_numpy() for genes in (reference, section)], ""
    if _mostly(reference, "id") and _mostly(section, "id") and (by_id >= 0).sum() < (by_symbol >= 0).sum() / 10:
        by_id[:], has_id[0] = -1, np.zeros(len(reference), dtype=bool)
        species = _species(reference), _species(section)
        kinds = " ({} and {})".format(*species) if species[0] != species[1] else ""
        note = (
            f"their Ensembl IDs have nothing in common{kinds}, so the genes are matched by symbol. That is right if "
            "you renamed the genes to their orthologues."
        )

    def completed(found: np.ndarray, further: np.ndarray) -> np.ndarray:
        is_barred = (has_id[0] & has_id[1][further]) | np.isin(further, found)
        return np.where((found >= 0) | is_barred, found, further)

    exact = found = completed(by_id, by_symbol)
    if (found >= 0).all():
        return found, note
    ours, theirs = (np.array(undecorated(genes["symbol"].tolist()), dtype=object) for genes in (reference, section))

    def respelt(spell: Callable[[str], str]) -> np.ndarray:
        is_taken = np.isin(np.arange(len(theirs)), found)
        keys = (
            np.array(["" if is_done else spell(symbol) for symbol, is_done in zip(symbols, done, strict=True)], object)
            for symbols, done in ((ours, found >= 0), (theirs, is_taken))
        )
        return completed(found, _look_up(*keys))

    found = respelt(as_r_spells)
    # C1ORF43 is C1orf43. But where most symbols differ in case, the species do, unless a tool changed it.
    in_any_case = respelt(lambda symbol: as_r_spells(symbol.upper()))
    if (in_any_case >= 0).sum() < 2 * (found >= 0).sum() or any(lost_their_case(list(each)) for each in (ours, theirs)):
        found = in_any_case
    if len(changed := np.flatnonzero(found != exact)) > (found >= 0).sum() / 2:
        pair = reference["symbol"].iloc[changed[0]], section["symbol"].iloc[found[changed[0]]]
        note = note or "the genes are matched although they are spelt differently, as '{}' and '{}'.".format(*pair)
    return found, note


def _look_up(wanted: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """The position of each name among the stored ones, or -1. An empty or repeated name matches nothing."""
    named = np.flatnonzero((stored != "") & ~pd.Index(stored).duplicated(keep=False))
    found = np.append(named, -1)[pd.Index(stored[named]).get_indexer(wanted)]
    return np.where(pd.Index(wanted).duplicated(keep=False), -1, found)


def _date_warnings(reference: pd.DataFrame, sections: dict[str, pd.DataFrame], reference_file: str) -> list[str]:
    panels = defaultdict(list)
    for name, genes in sections.items():
        panels[tuple(genes["symbol"].to_numpy()[genes["id"].to_numpy() == ""].tolist())].append(name)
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
