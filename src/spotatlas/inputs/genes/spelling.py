"""Undo what tools do to gene symbols, so that two spellings of one gene can be compared."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache

_GENOME = re.compile(r"(?:GRC[a-z]\d+|hg\d\d|mm\d\d?|rn\d|mRatBN7\.2)(?:[_.-]\d{4}(?:[_.-][A-Z])?)?[_.-]+(?=\w)")
_WRAPPED = re.compile(r"""b?(["'])(.+)\1""")
_ATTACHED = re.compile(r"(?:\|\d+| \(\d+\)|[_:;|]+chr\w+)$")  # an Entrez ID, or the chromosome
_NUMBERED = re.compile(r"(?<=\w)[_:;. -]\d+$")  # the same, or a version, if nearly every symbol has one
_MOUSE_IN_CAPITALS = re.compile(r"\d{7}[A-Z]\d\dRIK|GM\d{3,}")
_PREFIX, _SUFFIX = re.compile(r"^[^_:.|-]+[_:.|-]+"), re.compile(r"[_:.|-]+[^_:.|-]+$")


def undecorated(symbols: Sequence[str]) -> list[str]:
    """Without quotes, a genome's name, or anything else that nearly all the symbols start or end with."""
    plain = list(map(_bare, symbols))
    some = [symbol for symbol in plain[:: max(1, len(plain) // 300)] if symbol]
    for pattern, remove in ((_PREFIX, str.removeprefix), (_SUFFIX, str.removesuffix)):
        affixes = Counter(match[0] for symbol in some if (match := pattern.search(symbol)))
        for affix, times in affixes.most_common(1):
            if times > max(10, 0.9 * len(some)):
                plain = [rest if re.search("[A-Za-z]", rest := remove(symbol, affix)) else symbol for symbol in plain]
    numbered = [symbol for symbol in some if _NUMBERED.search(symbol)]
    # Not gene_1, gene_2, where the number is the name.
    if len({_NUMBERED.sub("", symbol) for symbol in numbered}) > max(10, 0.9 * len(some)):
        plain = [_NUMBERED.sub("", symbol) for symbol in plain]
    return plain


def lost_their_case(symbols: Sequence[str]) -> bool:
    """Whether a tool has made all of them small, as Tangram does, or a mouse's all capitals."""
    text = " ".join(symbols)
    if text.islower():
        return text.count(" si:") < 3  # a zebrafish's are small by themselves
    return text.isupper() and sum(bool(_MOUSE_IN_CAPITALS.fullmatch(symbol)) for symbol in symbols) >= 3


def unquoted(name: str) -> str:
    return wrapped[2] if (wrapped := _WRAPPED.fullmatch(name)) else name


@cache
def _bare(symbol: str) -> str:
    symbol = unquoted(symbol)
    return _ATTACHED.sub("", symbol[genome.end() :] if (genome := _GENOME.match(symbol)) else symbol)


@cache
def as_r_spells(symbol: str) -> str:
    """R writes HLA-DRA as HLA.DRA and 7SK as X7SK, and Seurat writes a dash for an underscore."""
    return re.sub(r"^X(?=\d)", "", re.sub(r"[\W_]", ".", symbol))
