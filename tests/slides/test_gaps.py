"""tifffile fills or skips what a file lacks, and only logs it. None of that may pass for a whole slide."""

import struct

import numpy as np
import pytest
import tifffile

from tests.drawn import tiff
from tests.slides.writers import SMALL, read, retag
from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.slides.opening import open_slide
from wsi_pipeline.slides.slide import Window

WHOLE = Window(0, 0, 400, 320)
LAYOUTS = {
    "tile": ({"tile": (128, 128)}, 5, [128, 128, 256, 256]),
    "last tile": ({"tile": (128, 128)}, 11, [384, 256, 400, 320]),
    "strip": ({"tile": None, "rowsperstrip": 128}, 1, [0, 128, 400, 256]),
    "last strip": ({"tile": None, "rowsperstrip": 128}, 2, [0, 256, 400, 320]),
}


def shorten(path, number, share):
    with tifffile.TiffFile(path) as file:
        counts, tag = list(file.pages[0].databytecounts), "Tile" if file.pages[0].is_tiled else "Strip"
    counts[number] = int(counts[number] * share)
    retag(path, **{f"{tag}ByteCounts": counts})


def assert_loses_only(path, box):
    region = read(path, WHOLE)
    assert region.unread.tolist() == [box]
    is_kept = np.ones(SMALL.shape[:2], bool)
    is_kept[box[1] : box[3], box[0] : box[2]] = False
    assert np.abs(region.pixels.astype(int) - SMALL)[is_kept].mean() < 3


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "encoding",
    [
        *({"compression": name} for name in (None, "packbits", "lzw", "zlib", "zstd", "lzma")),
        *({"compression": name} for name in ("jpeg", "jpeg2000", "jpegxl", "png", "webp")),
        {"compression": "lzw", "predictor": True},
    ],
    ids=lambda encoding: "-".join(map(str, encoding.values())),
)
def test_a_tile_or_strip_that_ends_early_is_outlined(tmp_path, encoding, layout):
    options, number, box = LAYOUTS[layout]
    shorten(path := tiff(tmp_path / "a.tif", SMALL, **encoding, **options), number, 0.4)
    assert_loses_only(path, box)


def test_a_strip_without_bytes_is_outlined(tmp_path):
    options, number, box = LAYOUTS["strip"]
    shorten(path := tiff(tmp_path / "a.tif", SMALL, compression="zlib", **options), number, 0)
    assert_loses_only(path, box)


def test_a_last_strip_of_full_height_is_read(tmp_path):
    taller = np.pad(SMALL, [(0, 64), (0, 0), (0, 0)], "edge")
    path = retag(tiff(tmp_path / "a.tif", taller, tile=None, rowsperstrip=128, compression="zlib"), ImageLength=320)
    assert (read(path, WHOLE).pixels == SMALL).all()


def test_a_scan_that_has_lost_its_size_is_not_replaced_by_a_coarser_level(tmp_path):
    tiff(path := tmp_path / "a.tif", SMALL)
    tiff(path, SMALL[::2, ::2], 1, append=True, subfiletype=1)
    with pytest.raises(SlideError, match="one of its images"):
        open_slide(retag(path, ImageWidth=0))


def link(path, page, following):
    """Make another page follow that one, or none."""
    with tifffile.TiffFile(path) as file:
        at = file.pages[page].offset + 2 + 12 * len(file.pages.get(page, cache=False).aspage().tags)
        offset = 0 if following is None else file.pages[following].offset
    with path.open("r+b") as file:
        file.seek(at)
        file.write(struct.pack("<I", offset))


def test_a_list_of_images_that_runs_in_a_circle_is_refused(tmp_path):
    tiff(path := tmp_path / "a.tif", np.stack([SMALL] * 3))
    link(path, 1, 0)
    with pytest.raises(SlideError, match="one of its images"):
        open_slide(path)


@pytest.mark.parametrize("kind", ["ome", "imagej"])
def test_a_stack_that_lacks_a_plane_is_refused(tmp_path, kind):
    options = {"ome": {"metadata": {"axes": "ZYXS"}}, "imagej": {"metadata": {"axes": "TZYXS"}, "tile": None}}[kind]
    stack = np.stack([SMALL] * 4).reshape(*{"ome": [4], "imagej": [2, 2]}[kind], *SMALL.shape)
    tiff(path := tmp_path / "a.tif", stack, None, compression="zlib", **{kind: True}, **options)
    link(path, 2, None)
    with pytest.raises(SlideError, match=r"planes .* missing"):
        open_slide(path)


@pytest.mark.parametrize("spoilt", [1, 2])
def test_a_second_scan_is_not_lost_to_a_fault_in_its_description(tmp_path, spoilt):
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as file:
        file.write(SMALL, photometric="rgb")
        file.write(SMALL[::-1], photometric="rgb")
    path.write_bytes(path.read_bytes().replace(b"SizeT=", b"Sizes=", spoilt))
    with pytest.raises(SlideError, match="describes 2 images"):
        open_slide(path)
