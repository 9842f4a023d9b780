"""Count the nuclei in every spot of every section."""

import shutil
from base64 import b64encode
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
import pyvips

from spotatlas.core.digests import digest, file_digest, stamp
from spotatlas.core.errors import UserError, collecting
from spotatlas.core.files import write_csv
from spotatlas.core.logs import log
from spotatlas.core.stage import stage
from spotatlas.core.threads import in_threads
from spotatlas.nuclei import detector
from spotatlas.nuclei.layout import OTHER_WAYS, SHARP, Layout, sharpest_image
from spotatlas.nuclei.record import Crop, ImageNuclei, SectionNuclei
from spotatlas.nuclei.slide import open_slide, tile
from spotatlas.nuclei.stain import unlike_h_and_e
from spotatlas.store.sections import SectionStore, StoredSection

_TILE = 256  # micrometres; the network's layers for one tile then stay in the processor's cache
_OVERLAP = 6  # what finding the peaks needs around a tile
_SAMPLED_SPOTS, _SAMPLE_SIDE = 200, 64  # from which the strength of the stain is measured
_CROP_SIDE, _CROP_QUANTILES = 128, (0.1, 0.5, 0.9)


@stage
def count_nuclei(
    *, sections: Path, table: Path, found: Path, images: dict[str, str], stated: list[str], pitch_um: float | None
) -> None:
    """`images` has the sheet's `image_path` by section. Without one, a section that is in `stated` is not counted.

    Each section's result is kept in a folder beside `found`, so that a later run reads only the images that changed.
    """
    store, kept = SectionStore(sections), found.with_suffix("")
    layouts: dict[str, Layout] = {}
    problems: list[str] = []
    for name in store.names:
        if name in images or name not in stated:
            with collecting(problems):
                layouts[name] = Layout.of(name, store[name], Path(images[name]) if name in images else None, pitch_um)
    if problems:
        raise UserError(*problems)

    code = [file_digest(path) for path in sorted(Path(__file__).parent.glob("*.*")) if path.is_file()]
    files = {
        name: kept / f"{digest(code, store[name].path.name, pitch_um, stamp([images.get(name, '')]))}.json"
        for name in layouts
    }

    def kept_or_counted(name: str) -> SectionNuclei | UserError:
        try:
            return SectionNuclei.load(files[name])
        except UserError:  # missing or damaged
            source = Path(images[name]) if name in images else _stored_pixels(store[name])
        try:
            result = count_section(source, layouts[name], scratch=kept)
        except UserError as error:
            return error
        log.info("Section '%s' has %.1f nuclei in a spot.", name, result.mean)
        result.save(files[name])
        return result

    results = dict(zip(layouts, in_threads(kept_or_counted, layouts), strict=True))
    counted = {name: result for name, result in results.items() if isinstance(result, SectionNuclei)}
    if problems := [each for error in results.values() if isinstance(error, UserError) for each in error.problems]:
        raise UserError(*problems)
    for path in set(kept.glob("*")) - set(files.values()):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    write_csv(table, _as_table(store, counted))
    ImageNuclei(sections=counted).save(found)


def _as_table(store: SectionStore, counted: dict[str, SectionNuclei]) -> pd.DataFrame:
    rows = [
        (name, barcode, count)
        for name, result in counted.items()
        for barcode, count in zip(store[name].spots()["barcode"], result.counts, strict=True)
        if count is not None
    ]
    return pd.DataFrame(rows, columns=["section", "barcode", "count"])


def count_section(source: Path | np.ndarray, layout: Layout, *, scratch: Path) -> SectionNuclei:
    microns, is_inside = layout.microns_per_pixel, layout.is_inside
    inside, reach = layout.positions[is_inside], max(layout.spot_width, _CROP_SIDE) / microns
    first = (inside.min(axis=0) - reach).clip(0).astype(int)
    size = (inside.max(axis=0) + reach).clip(None, layout.size).astype(int) - first
    with open_slide(source, (*first.tolist(), *size.tolist()), microns, scratch=scratch) as slide:
        spots = ((inside - first) * microns).clip(0, [slide.width - 1, slide.height - 1])
        sampled = spots[np.unique(np.linspace(0, len(spots) - 1, _SAMPLED_SPOTS).astype(int))]
        sample = np.array([_around(slide, spot, _SAMPLE_SIDE)[0] for spot in sampled])
        if fault := unlike_h_and_e(sample):
            raise UserError(f"{layout.image_name} {fault}, and nuclei.from_image counts only in H&E. {OTHER_WAYS}")
        nuclei = _find_nuclei(slide, spots, max(layout.spot_width, _CROP_SIDE) / 2, sample, microns)
        counts = layout.count(spots, nuclei)
        if not counts.any():
            raise UserError(f"{layout.image_name} shows no nuclei in the spots. Check its scale. {OTHER_WAYS}")
        shown = np.argsort(counts, kind="stable")[np.unique(np.multiply(_CROP_QUANTILES, len(counts)).astype(int))]
        crops = [_crop(slide, spots[row], int(counts[row]), nuclei) for row in shown]
    by_spot = np.full(len(is_inside), None)
    by_spot[is_inside] = counts.tolist()
    return SectionNuclei(
        counts=by_spot.tolist(),
        mean=counts.mean(),
        microns_per_pixel=microns,
        spot_width=layout.spot_width,
        has_square_spots=layout.has_square_spots,
        is_coarse=microns > SHARP,
        crops=crops,
        warnings=layout.warnings,
    )


def _stored_pixels(section: StoredSection) -> np.ndarray:
    image = sharpest_image(section)
    assert image, "the layout has found one"
    return image.pixels


def _find_nuclei(
    slide: pyvips.Image, spots: np.ndarray, reach: float, sample: np.ndarray, microns: float
) -> np.ndarray:
    """In every tile that comes within `reach` of a spot."""
    size, levels, border = (slide.width, slide.height), detector.stain_levels(sample), detector.MARGIN
    steps = np.linspace(-reach, reach, int(2 * reach / _TILE) + 2)
    near = [np.unique((spots + np.array([x, y])) // _TILE, axis=0) for x in steps for y in steps]
    corners = np.unique(np.vstack(near), axis=0).astype(int) * _TILE

    def in_tile(corner: np.ndarray) -> np.ndarray:
        left, top = (corner - border - _OVERLAP).tolist()
        pixels = tile(slide, left, top, _TILE + 2 * (border + _OVERLAP))
        evidence = detector.evidence(detector.network_input(pixels, *levels), microns)
        centres = detector.peaks(evidence, microns) - _OVERLAP
        return corner + centres[((centres > 0) & (centres < _TILE) & (corner + centres < size)).all(axis=1)]

    return np.vstack(list(in_threads(in_tile, corners[((corners >= 0) & (corners < size)).all(axis=1)])))


def _around(slide: pyvips.Image, spot: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """A square with the spot in its middle, and its corner."""
    corner = np.rint(spot - side / 2).astype(int)
    return tile(slide, int(corner[0]), int(corner[1]), side), corner


def _crop(slide: pyvips.Image, spot: np.ndarray, count: int, nuclei: np.ndarray) -> Crop:
    (pixels, corner), encoded = _around(slide, spot, _CROP_SIDE), BytesIO()
    PIL.Image.fromarray(pixels).save(encoded, "WEBP", quality=90)
    within = nuclei[((nuclei > corner) & (nuclei < corner + _CROP_SIDE)).all(axis=1)] - corner
    return Crop(side=_CROP_SIDE, webp=b64encode(encoded.getvalue()).decode(), nuclei=within.tolist(), count=count)
