"""Under `mapping.extend`, the finished atlas decides the reference, the gene filter and the priors."""

import copy
from collections import abc
from typing import Any

from spotatlas.config.fitting import AssayPriors, MappingModel
from spotatlas.config.input_files import Genes, Reference
from spotatlas.core.reading import reading, require

_PRIORS = "priors", "cells_per_spot", "detection_alpha"
Key = tuple[str, ...]


def fixed_settings(config: abc.Mapping[str, Any]) -> dict[Key, Any]:
    """The extended atlas's value of each key that it decides. Nothing if no atlas is extended."""
    path = _value(config, ("mapping", "extend"))
    if not isinstance(path, str) or not path.strip():
        return {}
    import h5py

    with reading(path, "the atlas.h5ad of a finished run"), h5py.File(path.strip(), "r", locking=False) as file:
        require("uns/spotatlas" in file, "it was not made by spotatlas")
        recorded = _read(file["uns/spotatlas/config"])
        assays = {model["assay"].asstr()[()] for model in file["uns/spotatlas/models"].values()}
    mapping = MappingModel.model_construct(**{"priors": "cell2location"} | recorded["mapping"])
    groups: dict[Key, dict[str, Any]] = {
        ("reference",): Reference.model_construct(**recorded["reference"]).model_dump(),
        ("genes",): Genes.model_construct(**recorded["genes"]).model_dump(exclude={"drop_unmeasured"}),
        ("mapping",): {name: getattr(mapping, name, None) for name in _PRIORS},
    }
    for assay in assays:
        own = recorded["mapping"].get("assays", {}).get(assay.replace("/", "_"), {})
        groups["mapping", "assays", assay] = AssayPriors(**own).model_dump()
    return {(*group, name): value for group, values in groups.items() for name, value in values.items()}


def filled_in(config: abc.Mapping[str, Any], fixed: dict[Key, Any]) -> dict[str, Any]:
    """With the atlas's value for each of those keys that is not set."""
    filled = copy.deepcopy(dict(config))
    for key, value in fixed.items():
        if value is not None and _value(filled, key) is None:
            group: Any = filled
            for name in key[:-1]:
                if isinstance(group, dict):  # or it is for the validation to refuse
                    group[name] = {} if group.get(name) is None else group[name]
                    group = group[name]
            if isinstance(group, dict):
                group[key[-1]] = value
    return filled


def edits(settings: dict[str, Any], fixed: dict[Key, Any]) -> list[str]:
    """A message for each of those keys that has another value now."""
    return [
        f"{'.'.join(key)} is {_value(settings, key)!r}, but the atlas of mapping.extend was fitted with "
        f"{'it unset' if value is None else repr(value)}, and the new sections are fitted as the old were. "
        + ("Set a new assay's own under mapping.assays. " if key[-1] in _PRIORS[1:] and len(key) == 2 else "")
        + "Delete the key, or unset mapping.extend to fit all sections afresh."
        for key, value in fixed.items()
        if _as_stored(_value(settings, key)) != value
    ]


def _value(config: abc.Mapping[str, Any], key: Key) -> Any:
    found: Any = config
    for name in key:
        found = found.get(name) if isinstance(found, abc.Mapping) else None
    return found


def _as_stored(value: Any) -> Any:
    """HDF5 has no slash in a name."""
    return {name.replace("/", "_"): entry for name, entry in value.items()} if isinstance(value, dict) else value


def _read(node: Any) -> Any:
    """Not through anndata, which would slow the start of every run."""
    if isinstance(node, abc.Mapping):
        return {name: _read(entry) for name, entry in node.items()}
    value = node.asstr()[()] if node.dtype.kind == "O" else node[()]
    return value if isinstance(value, str) else value.tolist()
