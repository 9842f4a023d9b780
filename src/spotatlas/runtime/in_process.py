"""The workflow's stages, called one after the other in this process. It tracks no change: each call runs its stage."""

from collections.abc import Callable
from inspect import signature
from pathlib import Path
from typing import Any

from spotatlas.analysis.analyse import TABLES, analyse
from spotatlas.analysis.plan_text import describe_plan
from spotatlas.config import MappingModel, Settings, SpotFiles
from spotatlas.engine.interface import Hardware
from spotatlas.exports.plain_tables import export_tables
from spotatlas.fitting.planned import PlannedAtlas
from spotatlas.fitting.signatures import fit_reference, take_signatures
from spotatlas.fitting.train import fit_chunk, fit_globals
from spotatlas.inputs.reference.summary import check_reference
from spotatlas.inputs.sections.ingest import ingest
from spotatlas.merge.assemble import merge
from spotatlas.nuclei.counting import count_nuclei
from spotatlas.plan.build import plan_chunks
from spotatlas.plan.schema import Plan
from spotatlas.qc.examine import examine
from spotatlas.report.page import report
from spotatlas.runtime.declarations import UserFiles
from spotatlas.runtime.memory import find_budget


class InProcessRun:
    """It lays out `results` as the rules do."""

    def __init__(self, settings: Settings, results: Path) -> None:
        self.settings, self.results, self._work, self._given = settings, results, results / "work", UserFiles(settings)
        self._summary = [self._work / "reference_summary.npz"] if settings.uses_cells else []
        self._held_out = [self._work / "held_out_cells.npz"] if settings.uses_cells else []
        self._counted = [self._work / "nuclei.json"] if settings.nuclei.from_image else []
        self._plan, self._sections = results / "plan.json", self._work / "sections/index.json"
        # What several stages take, by the name of their parameter.
        self._common = {
            "plan": self._plan,
            "selection": self._work / "selection.npz",
            "sections": self._sections,
            "signatures": results / "signatures.csv",
            "summary": self._summary,
            "held_out": self._held_out,
            "checkpoints": self._work / "checkpoints",
            "atlas": results / "atlas.h5ad",
            "qc": results / "qc.json",
            "answers": self._work / "answers.json",
            "spot_answers": self._work / "spot_answers.npz",
            "sheet": self._given.sheet,
            "section_key": settings.section_key,
            "reference": settings.reference,
            "genes": settings.genes,
            "seed": settings.seed,
            "pitch_um": settings.spots.pitch_um,
            "analysis": settings.analysis,
            "shown": settings.report,
        }

    def _call(self, stage: Callable[..., Any], **own: Any) -> Any:
        """With its own arguments, and the common ones that it takes."""
        common = {name: value for name, value in self._common.items() if name in signature(stage).parameters}
        return stage(**common | own)

    def planned(self) -> PlannedAtlas:
        return self._call(PlannedAtlas.load)

    def everything(self, hardware: Hardware) -> None:
        self.up_to_merge(hardware)
        self.after_merge()

    def up_to_merge(self, hardware: Hardware) -> None:
        self.plan()
        self.signatures(hardware)
        self.fit(hardware)
        self.merge()

    def after_merge(self) -> None:
        self.examine()
        self.analyse()
        self.export_tables()
        self.report()

    def plan(self) -> None:
        """Read and check every input."""
        settings, given = self.settings, self._given
        self._call(
            ingest,
            index=self._sections,
            samples=given.samples,
            spots=settings.spots.only(SpotFiles),
            described=given.described,
            scales=given.scales,
        )
        if settings.uses_cells:
            sections = [self._sections] if settings.mapping.priors == "tuned" else []
            self._call(check_reference, sections=sections, summary=self._summary[0], held_out=self._held_out[0])
        if settings.nuclei.from_image:
            table = self.results / "tables/nuclei.csv"
            self._call(count_nuclei, table=table, found=self._counted[0], images=given.images, stated=given.stated)
        self._call(
            plan_chunks,
            counted=self._counted,
            dropped=self.results / "dropped_spots.csv",
            min_counts=settings.spots.min_counts,
            mapping=settings.mapping.only(MappingModel),
            nuclei=settings.nuclei,
            chunking=settings.chunking,
            budget=find_budget(
                settings.chunking.memory_gb,
                asked=settings.mapping.device,
                on_cluster=False,
                kept=self._work / "memory.json",
                n_gpus=settings.mapping.gpus,
            ),
            replaces_earlier_model=False,
        )
        self._call(describe_plan, text=self.results / "plan.txt", samples=settings.samples)

    def signatures(self, hardware: Hardware) -> None:
        receipt = self._work / "signatures.json"
        if self.settings.uses_cells and self.settings.reference.method != "means":
            self._call(fit_reference, receipt=receipt, hardware=hardware)
        else:
            self._call(take_signatures, receipt=receipt)

    def fit(self, hardware: Hardware) -> None:
        def train(stage: Callable[..., None], file: Path, **own: Any) -> None:
            self._call(stage, fit=file, receipt=file.with_suffix(".json"), chunk=file.stem, hardware=hardware, **own)

        plan, files = Plan.load(self._plan), self._fit_files()
        for file in files["shared"]:
            train(fit_globals, file)
        for chunk, file in zip(plan.chunks, files["fits"], strict=True):
            of_assay = plan.assay(chunk.assay).globals_chunks
            train(fit_chunk, file, shared=[each for each in files["shared"] if each.stem in of_assay])

    def _fit_files(self) -> dict[str, list[Path]]:
        """The chunks', and those of the shared parameters."""
        plan = Plan.load(self._plan)
        return {
            "fits": [self._work / f"fits/{chunk.name}.npz" for chunk in plan.chunks],
            "shared": [self._work / f"globals/{chunk}.npz" for chunk in plan.globals_chunks],
        }

    def merge(self) -> None:
        self._call(
            merge,
            **self._fit_files(),
            output=self.settings.output,
            presence_share=self.settings.analysis.presence_share,
            config=self.settings.model_dump(),
        )

    def examine(self) -> None:
        self._call(
            examine,
            **self._fit_files(),
            self_test=self.results / "tables/self_test.csv",
            pseudobulk=self.results / "pseudobulk.h5ad",
            unknown_types=self.results / "tables/unknown_types.csv",
        )

    def analyse(self) -> None:
        tables = self.results / "tables"
        self._call(analyse, loupe=tables / "loupe", **{name: tables / f"{name}.csv" for name in TABLES})

    def export_tables(self) -> None:
        self._call(
            export_tables,
            spots=self.results / "tables/spots.csv",
            intervals=self.results / "tables/intervals",
            section_qc=self.results / "tables/section_qc.csv",
        )

    def report(self) -> None:
        self._call(
            report,
            nuclei=self._counted,
            page=self.results / "report.html",
            methods=self.results / "methods.txt",
            files=self.settings.files,
        )
