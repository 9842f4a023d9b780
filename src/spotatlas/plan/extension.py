"""What a finished atlas fixes when new sections join it."""

import pandas as pd

from spotatlas.atlas.reader import AtlasFile
from spotatlas.core.errors import UserError
from spotatlas.core.messages import listing
from spotatlas.inputs.genes.matching import GeneMatch, match_genes


def match_finished_genes(
    extended: AtlasFile, names: list[str], reference: pd.DataFrame, sections: dict[str, pd.DataFrame]
) -> GeneMatch:
    """The finished run's genes in every section. Dropping one would change the old spots' numbers."""
    wanted = reference.set_index("name", drop=False).loc[names].reset_index(drop=True)
    problems = []
    for section, genes in sections.items():
        found = set(match_genes(wanted, {section: genes}, reference_file=str(extended.path)).names)
        if lacking := [name for name in names if name not in found]:
            problems.append(
                f"{extended.path}: section '{section}' lacks {len(lacking):,} of the {len(names):,} genes of that "
                f"atlas ({listing(lacking)}). Give it an assay of its own, or unset mapping.extend to fit all afresh."
            )
    if problems:
        raise UserError(*problems)
    return match_genes(wanted, sections, reference_file=str(extended.path))


def finished_chunks(extended: AtlasFile, spots: pd.DataFrame) -> pd.Series:
    """The chunk that fitted each spot, or "" for the spots of new sections."""
    key = ["section", "barcode"]
    before = extended.obs.loc[extended.obs["section"].isin(spots["section"]), [*key, "chunk"]].astype(str)
    again = spots[spots["section"].isin(before["section"])]
    both = before.merge(again[key], on=key, how="outer", indicator=True)
    if len(changed := both.loc[both["_merge"] != "both", "section"].unique()):
        raise UserError(
            f"{extended.path}: the spots of {listing(changed)} are no longer those of that atlas. Restore the files "
            "and the spots.* settings, give these sections new names, or unset mapping.extend to fit all afresh."
        )
    return spots[key].merge(before, on=key, how="left")["chunk"].fillna("").set_axis(spots.index)


def refuse_former_model(extended: AtlasFile) -> None:
    if any(model.training.priors == "tuned" and not model.tuned for model in extended.models):
        raise UserError(
            f"{extended.path} was fitted with an earlier version of the tuned priors, so new sections could not be "
            "compared with its own. Unset mapping.extend to fit all sections afresh, which takes minutes."
        )


def refuse_new_priors(extended: AtlasFile, sheet: pd.DataFrame) -> None:
    """Those that the sheet gives to a section that is not fitted again."""
    alphas = {
        section: alpha
        for model in extended.models
        for section, alpha in zip(model.sections, model.training.detection_alpha, strict=True)
    }
    cells = extended.obs.reindex(columns=["section", "cells_per_spot"]).drop_duplicates("section").set_index("section")
    before = cells.rename(index=str).astype(float).assign(detection_alpha=pd.Series(alphas))
    now = sheet.reindex(index=before.index, columns=before.columns).astype(float)
    if problems := [
        f"The sample sheet gives {listing(changed)} another {column} than {extended.path} was fitted with. Empty "
        "those cells, or unset mapping.extend to fit all afresh."
        for column in before
        if len(changed := now.index[now[column].notna() & (now[column] != before[column])])
    ]:
        raise UserError(*problems)


def extension_warnings(extended: AtlasFile, spots: pd.DataFrame) -> list[str]:
    key, warnings = ["section", "barcode"], []
    if absent := pd.Index(list(extended.sections)).difference(spots["section"].unique(), sort=False).tolist():
        warnings.append(
            f"{extended.path}: {listing(absent)} of that atlas are not among the samples, and are left out."
        )
    before, now = (table.astype(dict.fromkeys(key, str)) for table in (extended.obs[[*key, "mapped_counts"]], spots))
    both = before.merge(now, on=key)
    if len(changed := both.loc[both["mapped_counts"] != both["total"], "section"].unique()):
        warnings.append(
            f"{extended.path}: the counts of {listing(changed)} have changed since that atlas was fitted, but the "
            "estimates are taken from it. To fit the new counts, give these sections new names, or unset "
            "mapping.extend."
        )
    return warnings
