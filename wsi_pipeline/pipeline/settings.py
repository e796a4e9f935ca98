"""The [run] table."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from wsi_pipeline.core.settings import Settings

Format = Literal["geojson", "asap", "csv", "coco", "tianchi"]


class RunSettings(Settings):
    table = "run"
    model: Path | None = None
    refine: Path | None = None
    """A classifier that regrades the top findings."""
    mpp: float | None = Field(default=None, gt=0)
    roi: Path | None = None
    tile_size: int = Field(default=1000, ge=128, le=4096)
    overlap: int | None = Field(default=None, ge=16)
    precision: Literal["auto", "fp32"] = "auto"

    formats: tuple[Format, ...] = ()
    """Written besides GeoJSON."""
    min_score: float | None = Field(default=None, ge=0, le=1)
    normal_cells: bool = False
    editable: bool = False
    crop: bool = True
    """Whether QuPath crops the slide to its bounds, as it does unless told --no-crop."""
    top_cells: int = Field(default=30, ge=0, le=1000)
    preparation: Literal["liquid", "conventional"] = "liquid"

    device: Literal["auto", "cpu", "cuda"] = "auto"
    workers: int | None = Field(default=None, ge=1, le=256)
    scheduler: str | None = None
    tls_ca_file: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    dashboard: int | None = Field(default=None, ge=1, le=65535)
    """A port on loopback for Dask's dashboard."""
