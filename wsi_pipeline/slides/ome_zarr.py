"""OME-Zarr images, versions 0.4 and 0.5, local or remote."""

from itertools import count, takewhile
from typing import Any

from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.slides.colours import from_channels
from wsi_pipeline.slides.copies import cut_off
from wsi_pipeline.slides.files import filesystem, is_remote, redacted, storage_options
from wsi_pipeline.slides.scale import microns_per, plausible
from wsi_pipeline.slides.scenes import scan_among
from wsi_pipeline.slides.slide import Slide
from wsi_pipeline.slides.zarr_chunks import ZarrSlide


def open_ome_zarr(source: str) -> Slide:
    import zarr

    if "?" in source and "?" not in redacted(source):
        raise SlideError(source, "a signed link reaches one file, but a Zarr store has many; give its bucket's URL")
    if is_remote(source):
        filesystem(source)  # it names the extra that is missing
    try:
        root: Any = zarr.open_group(source, mode="r", storage_options=storage_options(source) or None)
    except zarr.errors.GroupNotFoundError as error:
        if is_remote(source):
            raise SlideError(
                source, "there is no Zarr store at this address; check it, and that you have access"
            ) from error
        raise cut_off(
            source, "it has neither zarr.json nor .zgroup, which a copy without hidden files loses"
        ) from error
    groups = [root]
    if "bioformats2raw.layout" in _attributes(root):  # scenes, label and overview, in the scanner's order
        groups = list(takewhile(lambda group: group is not None, (root.get(str(number)) for number in count())))
    images = [(group, image) for group in groups for image in _attributes(group).get("multiscales", ())[:1]]
    if not images:
        raise SlideError(source, "this Zarr store holds no OME-Zarr image; give the folder of the image itself")
    try:
        arrays = [group[image["datasets"][0]["path"]] for group, image in images]
        shapes = [
            dict(zip(_axes(image), array.shape, strict=True)) for (_, image), array in zip(images, arrays, strict=True)
        ]
        names = [image.get("name") or "" for _, image in images]
        chosen = scan_among(source, [(name, shape["X"], shape["Y"]) for name, shape in zip(names, shapes, strict=True)])
        group, image = images[chosen]
        levels = [arrays[chosen], *(group[level["path"]] for level in image["datasets"][1:])]
    except KeyError as error:
        raise cut_off(source, f"its part {error} is missing") from error
    axes = _axes(image)
    channels = _attributes(group).get("omero", {}).get("channels", ())
    order = from_channels(*([str(channel.get(key)) for channel in channels] for key in ("label", "color")))
    slide = ZarrSlide(source, levels, axes, order)
    microns = [microns_per(axis.get("unit")) for axis in image["axes"]]
    for step in (*image["datasets"][0]["coordinateTransformations"], *image.get("coordinateTransformations", ())):
        if step["type"] == "scale":
            microns = [size * factor for size, factor in zip(microns, step["scale"], strict=True)]
    slide.mpp = plausible(microns[axes.index("X")], microns[axes.index("Y")])
    return slide


def _attributes(group: Any) -> Any:
    return group.attrs.get("ome", group.attrs)


def _axes(image: Any) -> str:
    return "".join("C" if axis.get("type") == "channel" else axis["name"][0].upper() for axis in image["axes"])
