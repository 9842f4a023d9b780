"""The workflow's stages, called one after the other in this process. It tracks no change: each call runs its stage."""

from pathlib import Path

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
        self._summary = [self._work / "reference_summary.npz"] if self.settings.uses_cells else []
        self._held_out = [self._work / "held_out_cells.npz"] if self.settings.uses_cells else []
        self._counted = [self._work / "nuclei.json"] if self.settings.nuclei.from_image else []
        self._plan, self._sections = results / "plan.json", self._work / "sections/index.json"
        self._atlas, self._checkpoints = results / "atlas.h5ad", self._work / "checkpoints"
        self._planned = {
            "plan": self._plan,
            "selection": self._work / "selection.npz",
            "sections": self._sections,
            "signatures": results / "signatures.csv",
        }

    def planned(self) -> PlannedAtlas:
        return PlannedAtlas.load(**self._planned)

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
        spots = settings.spots.only(SpotFiles)
        ingest(
            index=self._sections,
            samples=given.samples,
            section_key=settings.section_key,
            spots=spots,
            described=given.described,
            scales=given.scales,
        )
        if self.settings.uses_cells:
            check_reference(
                sections=[self._sections] if settings.mapping.priors == "tuned" else [],
                summary=self._summary[0],
                held_out=self._held_out[0],
                reference=settings.reference,
                genes=settings.genes,
            )
        if settings.nuclei.from_image:
            count_nuclei(
                sections=self._sections,
                table=self.results / "tables/nuclei.csv",
                found=self._counted[0],
                images=given.images,
                stated=given.stated,
                pitch_um=settings.spots.pitch_um,
            )
        plan_chunks(
            counted=self._counted,
            sections=self._sections,
            summary=self._summary,
            plan=self._plan,
            selection=self._planned["selection"],
            dropped=self.results / "dropped_spots.csv",
            sheet=given.sheet,
            section_key=settings.section_key,
            reference=settings.reference,
            genes=settings.genes,
            min_counts=settings.spots.min_counts,
            mapping=settings.mapping.only(MappingModel),
            nuclei=settings.nuclei,
            chunking=settings.chunking,
            seed=settings.seed,
            budget=find_budget(
                settings.chunking.memory_gb,
                asked=settings.mapping.device,
                on_cluster=False,
                kept=self._work / "memory.json",
                n_gpus=settings.mapping.gpus,
            ),
            replaces_earlier_model=False,
        )
        describe_plan(
            plan=self._plan,
            sections=self._sections,
            text=self.results / "plan.txt",
            samples=settings.samples,
            sheet=given.sheet,
            analysis=settings.analysis,
            pitch_um=settings.spots.pitch_um,
            shown=settings.report,
        )

    def signatures(self, hardware: Hardware) -> None:
        reference, table, receipt = self.settings.reference, self._planned["signatures"], self._work / "signatures.json"
        if not self.settings.uses_cells or reference.method == "means":
            take_signatures(plan=self._plan, summary=self._summary, signatures=table, receipt=receipt)
            return
        fit_reference(
            plan=self._plan,
            summary=self._summary,
            signatures=table,
            receipt=receipt,
            reference=reference,
            genes=self.settings.genes,
            checkpoints=self._checkpoints,
            hardware=hardware,
        )

    def fit(self, hardware: Hardware) -> None:
        plan, (fits, shared) = Plan.load(self._plan), self.fit_files()
        for file in shared:
            fit_globals(
                **self._planned,
                held_out=self._held_out,
                fit=file,
                receipt=file.with_suffix(".json"),
                chunk=file.stem,
                checkpoints=self._checkpoints,
                hardware=hardware,
            )
        for chunk, file in zip(plan.chunks, fits, strict=True):
            fit_chunk(
                **self._planned,
                shared=[each for each in shared if each.stem in plan.assay(chunk.assay).globals_chunks],
                held_out=self._held_out,
                fit=file,
                receipt=file.with_suffix(".json"),
                chunk=chunk.name,
                checkpoints=self._checkpoints,
                hardware=hardware,
            )

    def fit_files(self) -> tuple[list[Path], list[Path]]:
        """The chunks', and those of the shared parameters."""
        plan = Plan.load(self._plan)
        fits = [self._work / f"fits/{chunk.name}.npz" for chunk in plan.chunks]
        return fits, [self._work / f"globals/{chunk}.npz" for chunk in plan.globals_chunks]

    def merge(self) -> None:
        fits, shared = self.fit_files()
        merge(
            **self._planned,
            fits=fits,
            shared=shared,
            atlas=self._atlas,
            sheet=self._given.sheet,
            held_out=self._held_out,
            output=self.settings.output,
            presence_share=self.settings.analysis.presence_share,
            config=self.settings.model_dump(),
        )

    def examine(self) -> None:
        fits, shared = self.fit_files()
        examine(
            **self._planned,
            fits=fits,
            shared=shared,
            atlas=self._atlas,
            qc=self.results / "qc.json",
            self_test=self.results / "tables/self_test.csv",
            pseudobulk=self.results / "pseudobulk.h5ad",
            held_out=self._held_out,
            unknown_types=self.results / "tables/unknown_types.csv",
        )

    def analyse(self) -> None:
        analyse(
            atlas=self._atlas,
            sections=self._sections,
            selection=self._planned["selection"],
            pitch_um=self.settings.spots.pitch_um,
            loupe=self.results / "tables/loupe",
            answers=self._work / "answers.json",
            spot_answers=self._work / "spot_answers.npz",
            analysis=self.settings.analysis,
            seed=self.settings.seed,
            **{name: self.results / f"tables/{name}.csv" for name in TABLES},
        )

    def export_tables(self) -> None:
        tables = self.results / "tables"
        export_tables(
            atlas=self._atlas,
            qc=self.results / "qc.json",
            spots=tables / "spots.csv",
            intervals=tables / "intervals",
            section_qc=tables / "section_qc.csv",
        )

    def report(self) -> None:
        report(
            **self._planned,
            atlas=self._atlas,
            qc=self.results / "qc.json",
            answers=self._work / "answers.json",
            spot_answers=self._work / "spot_answers.npz",
            nuclei=self._counted,
            page=self.results / "report.html",
            methods=self.results / "methods.txt",
            shown=self.settings.report,
            pitch_um=self.settings.spots.pitch_um,
            sheet=self._given.sheet,
            files=self.settings.files,
            analysis=self.settings.analysis,
        )
