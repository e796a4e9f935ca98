"""The tile index: the one description of which pixels of a slide exist at which scale."""

from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import shapely

from wsi_pipeline.core.boxes import Indices
from wsi_pipeline.core.errors import SlideError, UsageError
from wsi_pipeline.slides.arrays import ArraySlide
from wsi_pipeline.slides.files import redacted
from wsi_pipeline.slides.identity import Identity, identify, identify_pixels
from wsi_pipeline.slides.opening import open_slide, slide_errors
from wsi_pipeline.slides.reading import read_region, zoom_for
from wsi_pipeline.slides.scale import slide_mpp
from wsi_pipeline.slides.slide import Slide, Window
from wsi_pipeline.tiling.canvas import Canvas
from wsi_pipeline.tiling.grid import Grid
from wsi_pipeline.tiling.labels import Labels
from wsi_pipeline.tiling.mask import TissueMask, survey

MAX_ENLARGEMENT = 1.6
"""A scan whose pixels are more than this many times the model's lacks the detail that the model needs."""
MAX_TILES = 2_000_000


@dataclass(frozen=True)
class SlideIndex:
    canvas: Canvas
    grid: Grid
    mask: TissueMask
    tiles: Indices
    """Those of the grid's tiles that hold anything."""
    labels: Labels | None = None
    roi: shapely.Geometry | None = None
    """Only the cells centred in it are wanted."""

    @property
    def known(self) -> Labels:
        return self.labels or Labels()

    @property
    def group(self) -> str:
        """What must not be divided by a split or a bootstrap: the patient, or else the slide."""
        return self.known.patient or self.canvas.fingerprint

    def within(self, region: shapely.Geometry) -> "SlideIndex":
        """Only the tiles that touch a level-0 region."""
        shapely.prepare(region)
        touching = shapely.intersects(region, shapely.box(*self.canvas.to_level0(self.tiles).T))
        return replace(self, tiles=self.tiles[touching])

    def limited_to(self, roi: shapely.Geometry) -> "SlideIndex":
        return replace(self.within(roi), roi=roi)

    def retiled(self, tile_size: int, overlap: int) -> "SlideIndex":
        return replace(_tiled(self.canvas, self.mask, tile_size, overlap), labels=self.labels)

    def at_scale(self, mpp: float) -> "SlideIndex":
        """For a model at another scale."""
        index = _tiled(self.canvas.at_scale(mpp), self.mask, self.grid.tile_size, self.grid.overlap)
        return replace(index if self.roi is None else index.limited_to(self.roi), labels=self.labels)

    def require_detail(self, mpp: float) -> "SlideIndex":
        """For a network that looks closer than the tiles do."""
        _require_detail(self.canvas.source, self.canvas.slide_mpp, mpp)
        return self

    def rescaled(self, factor: float, tile_size: int) -> "SlideIndex":
        """As if the slide's µm/px were `factor` times what they are taken to be."""
        (mpp_x, mpp_y), (zoom_x, zoom_y) = self.canvas.slide_mpp, self.canvas.zoom
        scale = {"slide_mpp": (mpp_x * factor, mpp_y * factor), "zoom": (zoom_x / factor, zoom_y / factor)}
        index = _tiled(
            self.canvas.model_copy(update=scale), self.mask, tile_size, min(self.grid.overlap, tile_size // 3)
        )
        return index if self.roi is None else index.limited_to(self.roi)

    @property
    def covered(self) -> shapely.Geometry:
        """The level-0 region of all tiles together."""
        return shapely.union_all(shapely.box(*self.canvas.to_level0(self.tiles).T))

    @property
    def deposit_um2(self) -> np.ndarray:
        """In each tile."""
        pixels = self.mask.area_in(self.canvas.to_level0(self.grid.cores(self.tiles)))
        return np.asarray(pixels * self.canvas.mm2_per_pixel * 1e6)

    @property
    def megapixels(self) -> float:
        """Of all tiles together."""
        return float((self.tiles[:, 2:] - self.tiles[:, :2]).prod(1).sum()) / 1e6

    @property
    def mm2(self) -> float:
        return self.megapixels * self.canvas.mpp**2


def index_slide(
    source: str | Path,
    *,
    model_mpp: float,
    tile_size: int,
    overlap: int,
    mpp: float | None = None,
    identity: Identity | None = None,
) -> SlideIndex:
    """Lay tiles at `model_mpp` over all that is not bare glass. `mpp` overrides the file's own scale."""
    source = str(source)
    slide = open_slide(source)
    with slide_errors(source):
        canvas, mask = _surveyed(slide, source, identity or identify(source), model_mpp, tile_size, mpp)
    canvas.share(slide)
    return _tiled(canvas, mask, tile_size, overlap)


def index_pixels(pixels: np.ndarray, *, model_mpp: float, tile_size: int, overlap: int, mpp: float) -> SlideIndex:
    """The same for height × width × RGB in memory."""
    slide = ArraySlide("image", [pixels], "YXC")
    slide.format = "array"
    canvas, mask = _surveyed(slide, slide.source, identify_pixels(pixels), model_mpp, tile_size, mpp)
    canvas.share(slide, in_memory=True)
    return _tiled(canvas, mask, tile_size, overlap)


def _surveyed(
    slide: Slide, source: str, identity: Identity, model_mpp: float, tile_size: int, mpp: float | None
) -> tuple[Canvas, TissueMask]:
    scale = slide_mpp(slide, mpp)
    _require_detail(source, scale, model_mpp)
    zoom = zoom_for(slide, scale, model_mpp)
    if slide.bounds.width * slide.bounds.height > MAX_TILES * zoom[0] * zoom[1] * tile_size**2:
        raise SlideError(redacted(source), f"it would make over {MAX_TILES:,} tiles, which is the limit")
    if slide.can_focus:
        slide.focus(slide.focal_planes // 2)
    mask, glass = survey(slide, scale)
    if slide.can_focus and slide.focal_planes > 1:
        slide.focus(_sharpest_plane(slide, mask, zoom))
        mask = replace(mask, cells=mask.cells | survey(slide, scale)[0].cells)
    canvas = Canvas(
        source=source,
        fingerprint=identity.fingerprint,
        revision=identity.revision,
        format=slide.format,
        size=slide.size,
        bounds=slide.bounds,
        origin=slide.origin,
        slide_mpp=scale,
        stated_mpp=slide.mpp,
        zoom=zoom,
        glass=glass,
        focal_planes=slide.focal_planes,
        focal_plane=slide.focal_plane,
        doubts=tuple(slide.doubts()),
    )
    return canvas, mask


def _require_detail(source: str, scale: tuple[float, float], mpp: float) -> None:
    if max(scale) > MAX_ENLARGEMENT * mpp:
        cause = (
            f"at {max(scale):.3g} µm/px the scan is too coarse for this model, which needs "
            f"{MAX_ENLARGEMENT * mpp:.2g} µm/px or finer; if that scale is wrong, correct it with --mpp"
        )
        raise SlideError(redacted(source), cause)


def _tiled(canvas: Canvas, mask: TissueMask, tile_size: int, overlap: int) -> SlideIndex:
    if 2 * overlap > tile_size:
        raise UsageError(f"an overlap of {overlap} px needs a tile size of at least {2 * overlap}")
    grid = Grid(extent=canvas.extent, tile_size=tile_size, overlap=overlap)
    tiles = grid.tiles()
    return SlideIndex(canvas, grid, mask, tiles[mask.touches(canvas.to_level0(grid.cores(tiles)))])


def _sharpest_plane(slide: Slide, mask: TissueMask, zoom: tuple[float, float]) -> int:
    """The plane with the most fine detail, over spots spread through the deposit."""
    cells = np.argwhere(mask.cells)[:, ::-1]
    spots = ((cells[:: 1 + len(cells) // 32] + 0.5) * mask.cell_size + mask.box[:2]) / zoom
    windows = [Window(x - 64, y - 64, x + 64, y + 64) for x, y in spots.astype(int).tolist()]
    detail = np.zeros(slide.focal_planes)
    for plane in range(slide.focal_planes):
        slide.focus(plane)
        for window in windows:
            grey = cv2.cvtColor(read_region(slide, window, zoom).pixels, cv2.COLOR_RGB2GRAY)
            detail[plane] += cv2.Laplacian(cv2.GaussianBlur(grey, (3, 3), 0), cv2.CV_32F).var()
    return int(detail.argmax())
