"""What a gene's name says: its symbol, its Ensembl ID, and whether either can be trusted."""

import re
from collections.abc import Iterable
from fnmatch import translate
from functools import lru_cache

import numpy as np
import pandas as pd

from spotatlas.inputs.genes.spelling import as_r_spells, undecorated, unquoted

# The prefix is the genome's, in a reference of two species, or the `gene:` of a GFF file.
_ENSEMBL = re.compile(r"(?!DEPRECATED)(?:[\w.-]+[_:.-])?(ENS[A-Z]*G\d{6,})(?:[._-]\d+)?")
_JOINED = re.compile(r"(?:(.+?)[\W_]+)??(ENS[A-Z]*G\d{6,})(?:\.\d+)?(?:[\W_]+(.*?)[)\]]?)?")
_MADE_UNIQUE = re.compile(r"(.+)([-.])([1-9]\d?)")
_MONTH = r"(?:jan|feb|m[aä]r|mrz|apr|sep|o[ck]t|nov|de[cz])[a-z]?\.?"
_DATE = re.compile(
    rf"\d{{1,2}}[-./ ]+{_MONTH}(?:[-./ ]\d+)?|{_MONTH}[-/ ]\d{{1,2}}|\d{{1,4}}[-./]\d{{1,2}}[-./]\d{{1,4}}(?: [\d:]+)?",
    re.IGNORECASE,
)
_DAY_NUMBER = re.compile(r"[34]\d{4}")
_HUMAN_MITOCHONDRIAL = (
    *(198695, 198712, 198727, 198763, 198786, 198804, 198840, 198886, 198888, 198899, 198938, 212907, 228253),
    *(210082, 211459),  # the two rRNAs
)
_MITOCHONDRIAL_IDS = {f"ENSG{number:011d}" for number in _HUMAN_MITOCHONDRIAL} | {
    f"ENSMUSG{number:011d}" for number in range(64336, 64373)
}


def ensembl_id(text: str) -> str:
    """The Ensembl gene ID without its version, or "" if `text` is not one."""
    match = _ENSEMBL.fullmatch(unquoted(text).upper())
    return match[1] if match else ""


def gene_table(names: Iterable[str], ids: Iterable[str] | None = None) -> pd.DataFrame:
    """Columns `symbol` and `id`, "" where unknown. A name is a symbol, an ID, or both as `symbol|ID`."""
    return _gene_table(tuple(names), None if ids is None else tuple(ids)).copy()


@lru_cache(maxsize=2)  # most sections have the genes of the one before
def _gene_table(names: tuple[str, ...], ids: tuple[str, ...] | None) -> pd.DataFrame:
    symbols, found = [], []
    for name in _with_bars(list(names)):
        symbol, _, last = name.strip().rpartition("|")
        found.append(ensembl_id(last))
        symbols.append(symbol if found[-1] else name.strip())
    if ids is not None:
        found = [ensembl_id(given.strip()) or own for given, own in zip(ids, found, strict=True)]
    return pd.DataFrame({"symbol": _undo_make_unique(symbols), "id": found}, dtype=object)


def _with_bars(names: list[str]) -> list[str]:
    """If most names join a symbol and an ID in another way, as `CD3D (ENSG00000167286)` does: as `symbol|ID`."""

    def parts(name: str) -> tuple[str, str]:
        match = _JOINED.fullmatch(name.strip()) if "ENS" in name else None
        return (match[1] or match[3] or "", match[2]) if match else ("", "")

    some = names[:: max(1, len(names) // 200)]
    # The name of a genome is the same throughout.
    if len({parts(name)[0] for name in some if "|ENS" not in name}) <= max(2, len(some) / 2):
        return names
    return ["|".join(both) if all(both := parts(name)) else name for name in names]


def _undo_make_unique(symbols: list[str]) -> list[str]:
    """scanpy and Seurat rename a second TBCE to TBCE-1 or TBCE.1, so which one keeps the name depends on order."""
    present = set(symbols)

    def original(symbol: str) -> str:
        match = _MADE_UNIQUE.fullmatch(symbol)
        return match[1] if match and match[1] in present and f"{match[1]}{match[2]}1" in present else symbol

    return [original(symbol) for symbol in symbols]


def unambiguous(genes: pd.DataFrame) -> pd.DataFrame:
    """Blank every symbol or ID that more than one gene has."""
    return pd.DataFrame({key: genes[key].mask(genes[key].duplicated(keep=False), "") for key in ("symbol", "id")})


def row_names(genes: pd.DataFrame) -> pd.Series:
    """Names from which `gene_table` gets back both the symbol and the ID."""
    return (genes["symbol"] + "|" + genes["id"]).str.strip("|")


def shown_names(genes: pd.DataFrame) -> pd.Index:
    """The symbol, or the ID where there is none."""
    return pd.Index(np.where(genes["symbol"] != "", genes["symbol"], genes["id"]))


def is_mitochondrial(genes: pd.DataFrame) -> np.ndarray:
    symbols = pd.Series(undecorated(genes["symbol"].tolist()), genes.index, dtype=object)
    return (symbols.str.match(r"mt[-:._]", case=False) | genes["id"].isin(_MITOCHONDRIAL_IDS)).to_numpy()


def is_unsteady(genes: pd.DataFrame) -> np.ndarray:
    """Genes that rise and fall together between studies and spots, so that their errors do not average out: the
    ribosomal proteins, the mitochondria's genes, and the copies in the nucleus that get the reads of those."""
    symbols = pd.Index(undecorated(genes["symbol"].tolist()), dtype=object)
    return symbols.str.fullmatch(r"RP[LS]P?\d+[A-Z]?|MTRNR2L\d+", case=False) | is_mitochondrial(genes)


def is_excluded(names: Iterable[str], patterns: Iterable[str]) -> np.ndarray:
    """Tell which genes `genes.exclude` names.

    Parameters
    ----------
    names
        Symbols, Ensembl IDs, or both as `symbol|ID`.
    patterns
        Symbols, IDs, or patterns such as `IG[HKL]*`. Letter case is ignored, and `HLA-*` also finds R's `HLA.DRA`.

    Returns
    -------
    A mask over `names`.
    """
    names, patterns = list(names), [ensembl_id(pattern) or pattern for pattern in patterns]
    if not patterns:
        return np.zeros(len(names), dtype=bool)
    in_r = [re.sub(r"\[.*?\]|(-)", lambda found: "." if found[1] else found[0], pattern) for pattern in patterns]
    matches = re.compile("|".join(map(translate, {*patterns, *in_r})), re.IGNORECASE).match
    genes = gene_table(names)
    symbols = undecorated(genes["symbol"].tolist())
    spellings = zip(names, symbols, map(as_r_spells, symbols), genes["id"], strict=True)
    return np.array([any(map(matches, filter(None, each))) for each in spellings], dtype=bool)


def dates_among(symbols: Iterable[str]) -> list[str]:
    """Symbols such as MARCH1 and SEPT2 that a spreadsheet has turned into dates, or into its day numbers."""
    numbered = [symbol for symbol in symbols if symbol[-1:].isdigit() or symbol[:1].isdigit()]
    numbers = [symbol for symbol in numbered if symbol.isdigit()]
    days = [symbol for symbol in numbers if _DAY_NUMBER.fullmatch(symbol)]
    # Among other plain numbers, these are Entrez IDs.
    return [symbol for symbol in numbered if _DATE.fullmatch(symbol)] + (days if days == numbers else [])
