"""OME-Zarr images, versions 0.4 and 0.5, local or remote."""

from typing import Any

from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.slides.arrays import ArraySlide
from wsi_pipeline.slides.scale import plausible
from wsi_pipeline.slides.slide import Slide

_MICRONS_PER_UNIT = {"nanometer": 1e-3, "micrometer": 1, "millimeter": 1e3, "centimeter": 1e4, "meter": 1e6}


def open_ome_zarr(source: str) -> Slide:
    import zarr

    group: Any = zarr.open_group(source, mode="r")
    if "bioformats2raw.layout" in _attributes(group):
        group = group["0"]  # the other series are the label and the overview
    if "multiscales" not in _attributes(group):
        raise SlideError(source, "this Zarr store holds no OME-Zarr image")
    image = _attributes(group)["multiscales"][0]
    axes = "".join("C" if axis.get("type") == "channel" else axis["name"][0].upper() for axis in image["axes"])
    slide = ArraySlide(source, [group[level["path"]] for level in image["datasets"]], axes)
    slide.format = "ome-zarr"
    microns = [_MICRONS_PER_UNIT.get(axis.get("unit"), 0) for axis in image["axes"]]
    for step in (*image["datasets"][0]["coordinateTransformations"], *image.get("coordinateTransformations", ())):
        if step["type"] == "scale":
            microns = [size * factor for size, factor in zip(microns, step["scale"], strict=True)]
    slide.mpp = plausible(microns[axes.index("X")], microns[axes.index("Y")])
    return slide


def _attributes(group: Any) -> Any:
    return group.attrs.get("ome", group.attrs)
