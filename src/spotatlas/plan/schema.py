"""results/plan.json. The workflow reads it on every start, so this file imports little."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from spotatlas.atlas.format import SignatureOrigin
from spotatlas.core.files import write_json
from spotatlas.core.reading import reading_back
from spotatlas.plan.costs import Device, Shape

MemorySource = Literal["stated", "detected", "assumed"]
ASSUMED_GIB = 10  # no card that a cluster still runs has less


class Chunk(BaseModel):
    name: str
    assay: str
    n_spots: int
    n_seam_spots: int  # of other chunks, fitted here again to measure the seam
    estimated_bytes: int  # on the plan's device, summed over the job's GPUs
    shape: Shape
    # By device, since a plan that was made on a login node may be run on GPUs.
    device_bytes: dict[Device, int]
    host_bytes: dict[Device, int]
    minutes: dict[Device, float]
    fingerprint: str = ""  # of all that decides its fit
    globals_fingerprint: str = ""  # the same for its fit of the shared parameters


class Assay(BaseModel):
    name: str
    sections: list[str]
    finished_sections: list[str]  # those that are taken from mapping.extend
    n_genes: int
    mean_counts: float  # of a spot, over those genes
    density: float = 1  # the share of those counts that are not zero
    removed_genes: dict[str, int]
    costliest_section: tuple[str, int] | None
    globals_from: str | None  # if chunks share their parameters, the one that has spots of every section
    globals_chunks: list[str]  # those that fit the shared parameters
    fingerprint: str = ""  # of all that decides its fits, but their spots
    priors: Literal["cell2location", "tuned"]
    cells_per_spot: float
    detection_alpha: float
    section_alphas: dict[str, float]  # each section's own `detection_alpha`, or else the assay's


class Plan(BaseModel):
    n_spots: int
    n_genes: int  # used by any assay
    cell_types: list[str]
    reference: str
    signature_origin: SignatureOrigin
    signatures_share_a_total: bool  # as counts per million do
    signatures_fingerprint: str  # of all that decides signatures.csv
    extends: str | None  # the atlas of `mapping.extend`
    engine: str
    seed: int
    max_steps: int | None
    nuclei_error: float
    device: Device
    memory_gb: float
    memory_source: MemorySource
    assays: list[Assay]
    chunks: list[Chunk]
    n_dropped_spots: int
    left_out_types: dict[str, str]
    warnings: list[str]
    replaces_earlier_model: bool = False  # the last results are of another version of the model

    def chunk(self, name: str) -> Chunk:
        return next(chunk for chunk in self.chunks if chunk.name == name)

    def assay(self, name: str) -> Assay:
        return next(assay for assay in self.assays if assay.name == name)

    @property
    def is_tuned(self) -> bool:
        return self.assays[0].priors == "tuned"

    @property
    def globals_chunks(self) -> list[str]:
        return [name for assay in self.assays for name in assay.globals_chunks]

    def save(self, path: str | Path) -> None:
        write_json(path, self.model_dump(mode="json"))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        with reading_back(path):
            return cls.model_validate_json(Path(path).read_bytes())
