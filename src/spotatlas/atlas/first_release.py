"""Release 0.1.0 did not record how each model was trained. What its atlas does hold stands in for that."""

from typing import Any

import pandas as pd

from spotatlas.atlas.format import HowTrained, SignatureOrigin, storage_keys


def completed(about: dict[str, Any], obs: pd.DataFrame) -> dict[str, Any]:
    """`uns['spotatlas']`, with the entries that were added since."""
    if "signature_origin" in about:
        return about
    models = [about["models"][key] for key in sorted(about["models"], key=int)]
    for number, model in enumerate(models):
        is_extension = any(
            earlier["assay"] == model["assay"]
            and (earlier["sites"]["m_g"]["loc"] == model["sites"]["m_g"]["loc"]).all()
            for earlier in models[:number]
        )
        model["training"] = _training(model, about, obs, is_extension).model_dump()
    keys = storage_keys(f"sheet_{name}" if f"sheet_{name}" in obs else name for name in about["sheet_columns"])
    return about | {"signature_origin": _origin(about["config"]).model_dump(), "sheet_keys": keys}


def _training(model: dict[str, Any], about: dict[str, Any], obs: pd.DataFrame, is_extension: bool) -> HowTrained:
    config, own = about["config"], obs[obs["chunk"].isin(model["chunks"])]
    own = own.reindex(columns=["section", "detection_alpha", "nuclei"])
    stated = pd.to_numeric(own["detection_alpha"], errors="coerce").groupby(own["section"], observed=True).first()
    was_counted = {"path", "column"} & set(config["nuclei"]) and own["nuclei"].notna().any()
    return HowTrained(
        engine=config["mapping"]["engine"],
        seed=config["seed"],
        detection_alpha=stated.reindex(model["sections"]).fillna(model["priors"]["detection_alpha"]).tolist(),
        shares_globals=len(model["chunks"]) > 1,
        is_extension=is_extension,
        nuclei_error=config["nuclei"]["error"] if was_counted else None,
        versions=about["versions"],
    )


def _origin(config: dict[str, Any]) -> SignatureOrigin:
    reference = config["reference"]
    if "extend" in config["mapping"] or "signatures" in reference:
        return SignatureOrigin(method="unknown" if "extend" in config["mapping"] else "given")
    return SignatureOrigin.estimated(
        reference["method"], reference.get("batch"), reference["covariates"], config["genes"]
    )
