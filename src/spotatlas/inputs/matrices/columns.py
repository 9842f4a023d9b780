"""The columns that describe cells, spots and genes, whichever format they came from."""

import numpy as np
import pandas as pd

from spotatlas.inputs.genes.names import ensembl_id, gene_table

_ID_COLUMNS = ("geneids", "geneid", "ensemblid", "ensemblids", "ensembl", "ensemblgeneid", "featureid", "id")
_SYMBOL_COLUMNS = (
    *("featurename", "genesymbol", "genesymbols", "symbol", "symbols", "genename", "genenames", "featuresymbol"),
    *("index", "features", "name", "gene"),
)
_OTHER_FEATURES = ["Antibody Capture", "CRISPR Guide Capture", "Multiplexing Capture", "Peaks"]


def as_text(values: pd.Series) -> pd.Series:
    """Labels as trimmed strings, "" where missing. A whole number has no decimal point, however it was stored."""
    if values.dtype == object and pd.api.types.infer_dtype(values, skipna=False) == "string":
        return pd.Series(list(map(str.strip, values.tolist())), index=values.index, dtype=object)
    codes, levels = pd.factorize(values)
    names = [str(int(level) if isinstance(level, float) and level.is_integer() else level).strip() for level in levels]
    return pd.Series(np.array([*names, ""], dtype=object)[codes], index=values.index)


def decoded(values: np.ndarray) -> np.ndarray:
    """An array from h5py or Zarr, with str for bytes and in this machine's byte order."""
    if values.dtype.kind not in "SOTU":
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    strings = values.ravel().tolist()
    if set(map(type, strings)) == {bytes}:
        strings = list(map(bytes.decode, strings))
    else:
        strings = [value.decode("utf-8") if isinstance(value, bytes) else value for value in strings]
    return np.array(strings, dtype=object).reshape(values.shape)


def genes_in(var: pd.DataFrame) -> pd.DataFrame:
    """`symbol` and `id`, indexed by position. Antibodies and other features are left out."""
    by_key = {"".join(filter(str.isalpha, name.lower())): name for name in var.columns}

    def mostly_ids(values: pd.Series) -> bool:
        some = values.iloc[:: max(1, len(values) // 200)]
        return sum(bool(ensembl_id(value)) for value in some) > len(some) / 2

    def are_symbols(values: pd.Series) -> bool:
        return not mostly_ids(values) and not all(value.isdigit() for value in values)

    def offered(keys: tuple[str, ...]) -> list[pd.Series]:
        return [var.index.to_series(), *(as_text(var[by_key[key]]) for key in keys if key in by_key)]

    ids = next(filter(mostly_ids, offered(_ID_COLUMNS + _SYMBOL_COLUMNS)), None)
    names = next(filter(are_symbols, offered(_SYMBOL_COLUMNS)), var.index if ids is None else ids)
    genes = gene_table(names, ids)
    if "featuretypes" in by_key:
        return genes[~np.isin(as_text(var[by_key["featuretypes"]]).to_numpy(), _OTHER_FEATURES)]
    return genes
