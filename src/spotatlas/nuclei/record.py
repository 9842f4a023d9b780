"""What was counted in each section's image, as the plan and the report read it."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel

from spotatlas.core.files import write_text
from spotatlas.core.reading import reading_back


class _Stored(BaseModel):
    def save(self, path: Path) -> None:
        write_text(path, self.model_dump_json())

    @classmethod
    def load(cls, path: Path) -> Self:
        with reading_back(path):
            return cls.model_validate_json(path.read_bytes())


class Crop(BaseModel):
    """A square of the image around one spot. Lengths are in micrometres."""

    side: int
    webp: str  # in base64
    nuclei: list[tuple[float, float]]
    count: int  # of the spot in its middle


class SectionNuclei(_Stored):
    counts: list[int | None]  # for each stored spot; None beyond the edge of the image
    mean: float
    microns_per_pixel: float  # of the image that was counted
    spot_width: float  # in micrometres
    has_square_spots: bool
    is_coarse: bool  # so that single spots' counts are rough
    crops: list[Crop]
    warnings: list[str]


class ImageNuclei(_Stored):
    sections: dict[str, SectionNuclei]
