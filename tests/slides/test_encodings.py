"""Every way of storing a picture gives that picture, or a refusal that names the cause."""

import io
import re

import cv2
import imagecodecs
import numpy as np
import openslide
import pytest
import simplejpeg
import tifffile
from PIL import Image

from tests.drawn import SHARED, needs_shared, tiff
from tests.slides.writers import (
    GLASS,
    SMALL,
    assert_shows,
    error,
    follow_advice,
    ome_xml,
    ome_zarr,
    retag,
    tiles_of,
    tool,
    ycbcr,
)
from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.slides import arrays
from wsi_pipeline.slides.colours import holds_ycbcr
from wsi_pipeline.slides.opening import open_slide
from wsi_pipeline.slides.reading import read_region

PLANES = SMALL.transpose(2, 0, 1)
DIM = (SMALL * np.array([0.66, 0.55, 0.55])).astype(np.uint8)
"""Under a weak, warm lamp, where green and blue lie as near the middle as chroma does."""
APERIO = "Aperio Image Library v10\n400x320|AppMag = 20|MPP = 0.5"
LAYOUTS = {"tiles": {}, "strips": {"tile": None, "rowsperstrip": 48}}


def with_fourth(value):
    return np.dstack([SMALL, np.broadcast_to(np.uint8(value), SMALL.shape[:2])])


def deep(bits):
    return (SMALL * ((2**bits - 1) / 255)).round().astype(np.uint16)


def streams(path, encoded, compression, **options):
    return tiff(path, iter(encoded), **{"shape": SMALL.shape, "dtype": np.uint8, "compression": compression} | options)


TIFFS = {
    **{name: (SMALL, {"compression": name}) for name in ("packbits", "zstd", "lzma", "png", "jpegxl")},
    "webp": (SMALL, {"compression": "webp", "compressionargs": {"lossless": True}}),
    "big-endian": (deep(16), {"byteorder": ">"}),
    "ycbcr": (ycbcr(SMALL), {"photometric": "ycbcr", "subsampling": (1, 1), "compression": "zlib"}),
    "planar ycbcr": (ycbcr(SMALL).transpose(2, 0, 1), {"photometric": "ycbcr", "planarconfig": "separate"}),
    "cmyk": (np.asarray(Image.fromarray(SMALL).convert("CMYK")), {"photometric": "separated"}),
    "three grey samples": (SMALL, {"photometric": "minisblack", "planarconfig": "contig"}),
    "unspecified fourth": (with_fourth(0), {"extrasamples": ["unspecified"]}),
    "fourth of zeros called alpha": (with_fourth(0), {"extrasamples": ["unassalpha"]}),
    "fourth of infrared called alpha": (with_fourth(SMALL[..., 0] // 2), {"extrasamples": ["unassalpha"]}),
    "five samples": (np.dstack([with_fourth(255), SMALL[..., 0]]), {"extrasamples": [2, 0], "planarconfig": "contig"}),
    **{f"{bits} bits in 16": (deep(bits), {}) for bits in (8, 10, 12, 14)},
    "12-bit jpeg": (deep(12), {"compression": "jpeg", "bitspersample": 12}),
    "12-bit jpeg 2000": (deep(12), {"compression": "jpeg2000"}),
    "lossless jpeg": (SMALL, {"compression": "jpeg", "compressionargs": {"lossless": True, "outcolorspace": "rgb"}}),
    "planar jpeg": (PLANES, {"compression": "jpeg", "planarconfig": "separate"}),
    "4:2:2 jpeg": (SMALL, {"compression": "jpeg", "subsampling": (2, 1)}),
    "4:1:1 jpeg": (SMALL, {"compression": "jpeg", "subsampling": (4, 1)}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", TIFFS)
def test_tiffs_by_tifffile(tmp_path, name, layout):
    samples, options = TIFFS[name]
    assert_shows(tiff(tmp_path / "a.tif", samples, **options, **LAYOUTS[layout]), SMALL)


@pytest.mark.parametrize("bits", [10, 12, 14])
def test_packed_samples(tmp_path, bits):
    packed = np.packbits(np.unpackbits(deep(bits).astype(">u2").view(np.uint8)).reshape(-1, 16)[:, -bits:])
    source = streams(tmp_path / "a.tif", [imagecodecs.zlib_encode(packed)], "zlib", tile=None, rowsperstrip=320)
    assert_shows(retag(source, BitsPerSample=(bits,) * 3), SMALL)


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.tif", "P", {"compression": "tiff_lzw"}),
        ("a.tif", "CMYK", {"compression": "jpeg", "quality": 95}),
        ("a.tif", "YCbCr", {}),
        ("a.tif", "YCbCr", {"compression": "jpeg", "quality": 95}),
        ("a.tif", "RGB", {"compression": "jpeg", "quality": 95}),
        ("a.tif", "RGBA", {"compression": "jpeg", "quality": 95}),
        ("a.tif", "RGBX", {}),
        ("a.jpg", "CMYK", {"quality": 95}),
        ("a.jpg", "RGB", {"quality": 95, "progressive": True}),
        ("a.jpg", "RGB", {"quality": 95, "keep_rgb": True}),
        ("a.png", "P", {}),
        ("a.bmp", "P", {}),
        ("a.webp", "RGB", {"lossless": True, "method": 0}),
    ],
)
def test_images_by_pillow(tmp_path, name, mode, options):
    image = Image.fromarray(SMALL).convert(mode)
    image.save(tmp_path / name, **options)
    assert_shows(tmp_path / name, np.asarray(image.convert("RGB")))


@pytest.mark.parametrize("bits", [12, 16])
def test_deep_samples_in_png_and_zarr(tmp_path, bits):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(deep(bits), level=1))
    assert_shows(tmp_path / "a.png", SMALL)
    assert_shows(ome_zarr(tmp_path / "a.zarr", deep(bits), shrinks=(1, 2)), SMALL)


@pytest.mark.parametrize("kind", ["assocalpha", "unassalpha"])
def test_true_alpha_leaves_glass(tmp_path, kind):
    samples = with_fourth(255)
    samples[:, 300:] = 0
    samples[:, 290:300] = (50, 50, 50, 128) if kind == "assocalpha" else (100, 100, 100, 128)
    with open_slide(tiff(tmp_path / "a.tif", samples, extrasamples=[kind])) as slide:
        pixels = read_region(slide, slide.bounds, (1, 1), GLASS).pixels
    assert (pixels[:, :290] == SMALL[:, :290]).all() and (pixels[:, 300:] == GLASS).all()
    assert error(pixels[:, 290:300], np.add(GLASS, 100) / 2) < 1


def test_ycbcr_of_a_narrow_range_reads_as_in_libtiff(tmp_path):
    narrow = (ycbcr(SMALL) * np.array([219, 224, 224]) / 255 + (16, 15.56, 15.56)).round().astype(np.uint8)
    source = tiff(tmp_path / "a.tif", narrow, photometric="ycbcr", subsampling=(1, 1), compression="zlib")
    retag(source, ReferenceBlackWhite=(16, 1, 235, 1, 128, 1, 240, 1, 128, 1, 240, 1))
    assert_shows(source, np.asarray(openslide.OpenSlide(source).read_region((0, 0), 0, (400, 320)))[..., :3], 1)
    assert_shows(source, SMALL)


@pytest.mark.parametrize("pixels", [SMALL, DIM], ids=["bright", "dim"])
@pytest.mark.parametrize("is_ycbcr", [False, True])
@pytest.mark.parametrize("code", [33003, 33004])
def test_jpeg_2000_holds_either_colour_space(tmp_path, code, is_ycbcr, pixels):
    tiles = tiles_of(ycbcr(pixels) if is_ycbcr else pixels)
    encoded = [imagecodecs.jpeg2k_encode(tile, 50, codecformat="j2k", reversible=False) for tile in tiles]
    assert_shows(streams(tmp_path / "a.tif", encoded, code), pixels)


@pytest.mark.parametrize("rows", [1, 2])
def test_aperios_jpeg_2000_with_subsampled_chroma_reads_as_in_openslide(tmp_path, rows):
    encoded = []
    for tile in tiles_of(ycbcr(SMALL)):
        (tmp_path / "t.raw").write_bytes(tile[..., 0].tobytes() + tile[::rows, ::2, 1:].transpose(2, 0, 1).tobytes())
        form = f"256,256,3,8,u@1x1:2x{rows}:2x{rows}"
        tool("opj_compress", "-i", tmp_path / "t.raw", "-o", tmp_path / "t.j2k", "-F", form, "-mct", 0)
        encoded.append((tmp_path / "t.j2k").read_bytes())
    source = streams(tmp_path / "a.svs", encoded, 33003, description=APERIO)
    assert_shows(source, np.asarray(openslide.OpenSlide(source).read_region((0, 0), 0, (400, 320)))[..., :3], 1)
    assert_shows(source, SMALL)


def jpeg_of(tile, holds, header):
    if holds != "rgb":
        stream = simplejpeg.encode_jpeg(tile, 95, colorsubsampling=holds)
        return stream if header == "jfif" else stream[:2] + stream[20:]
    stream = imagecodecs.jpeg8_encode(tile, 95, colorspace="rgb", outcolorspace="rgb")
    jfif = simplejpeg.encode_jpeg(tile)[2:20]
    return stream if header == "adobe" else stream[:2] + jfif * (header == "jfif") + stream[18:]


@pytest.mark.parametrize(
    ("tag", "holds", "header"),
    [
        *((2, "rgb", header) for header in ("none", "jfif", "adobe")),
        *((2, "420", header) for header in ("none", "jfif")),
        (2, "444", "jfif"),
        (6, "444", "none"),
        (6, "rgb", "adobe"),
    ],
)
def test_jpeg_tiles_whose_tag_and_header_differ(tmp_path, tag, holds, header):
    source = streams(tmp_path / "a.tif", [jpeg_of(tile, holds, header) for tile in tiles_of(SMALL)], "jpeg")
    assert_shows(retag(source, PhotometricInterpretation=tag), SMALL)


@pytest.mark.parametrize("pixels", [SMALL, ycbcr(SMALL)], ids=["rgb", "ycbcr"])
@pytest.mark.parametrize("compression", ["jpeg", 33003])
def test_one_stream_for_each_colour_tagged_as_ycbcr(tmp_path, compression, pixels):
    encode = imagecodecs.jpeg8_encode if compression == "jpeg" else imagecodecs.jpeg2k_encode
    encoded = [encode(tile[..., colour].copy(), 95) for colour in range(3) for tile in tiles_of(pixels)]
    source = streams(tmp_path / "a.tif", encoded, compression, shape=PLANES.shape, planarconfig="separate")
    assert_shows(retag(source, PhotometricInterpretation=6), SMALL)


def test_each_level_has_its_own_encoding(tmp_path):
    half, quarter = (cv2.resize(SMALL, None, fx=share, fy=share, interpolation=cv2.INTER_AREA) for share in (0.5, 0.25))
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(SMALL, tile=(256, 256), compression="jpeg", metadata=None)
        options = {"tile": (256, 256), "subfiletype": 1, "metadata": None}
        file.write(ycbcr(half), compression=33003, **options)
        file.write(ycbcr(quarter), photometric="ycbcr", subsampling=(1, 1), **options)
    assert_shows(tmp_path / "a.tif", SMALL)
    assert {(200, 160), (100, 80)} <= {
        (level.width, level.height) for level in open_slide(tmp_path / "a.tif").levels[:3]
    }


@pytest.mark.parametrize("depth", [1, 2])
def test_grey_pages_under_minimal_ome_xml_are_colours(tmp_path, depth):
    pages = np.concatenate([PLANES] * depth)
    source = tiff(tmp_path / "a.ome.tif", pages, photometric="minisblack", description=ome_xml(SMALL, SizeZ=depth))
    assert_shows(source, SMALL)
    assert open_slide(source).focal_planes == depth
    with pytest.raises(SlideError, match="1 channel"):
        open_slide(tiff(tmp_path / "stack.tif", pages, photometric="minisblack"))


@pytest.mark.parametrize("channels", [{"Name": ["Blue", "Green", "Red"]}, {"Color": [65535, 16711935, -16776961]}])
def test_channels_are_sorted_by_their_names_or_colours(tmp_path, channels):
    metadata = {"axes": "CYX", "Channel": channels}
    assert_shows(tiff(tmp_path / "a.ome.tif", PLANES[::-1], photometric="minisblack", metadata=metadata), SMALL)
    omero = {"channels": [{"color": colour} for colour in ("0000FF", "00FF00", "FF0000")]}
    assert_shows(ome_zarr(tmp_path / "a.zarr", SMALL[..., ::-1], omero=omero), SMALL)


@pytest.mark.parametrize(
    ("samples", "options", "planes"),
    [
        (PLANES, {"imagej": True, "metadata": {"axes": "CYX"}, "photometric": "minisblack"}, 1),
        (np.stack([SMALL // 2, SMALL]), {"imagej": True, "truncate": True, "metadata": {"axes": "ZYXS"}}, 2),
        (np.stack([SMALL // 2, SMALL]), {"volumetric": True}, 2),
    ],
)
def test_planes_that_lie_in_one_page_or_have_none(tmp_path, samples, options, planes):
    with open_slide(tiff(tmp_path / "a.tif", samples, None, tile=None, **options)) as slide:
        slide.focus(planes - 1)
        assert slide.focal_planes == planes and (slide.thumbnail() == SMALL).all()


@pytest.mark.parametrize(
    "options", ["jp2k", "jp2k --lossless", "jpeg --Q 89", "jpeg --Q 95", "webp --Q 95", "lzw --subifd"]
)
def test_pyramids_by_libvips(tmp_path, options):
    source = tiff(tmp_path / "in.tif", SMALL)
    tool("vips", "tiffsave", source, tmp_path / "a.tif", "--tile", "--pyramid", "--compression", *options.split())
    assert_shows(tmp_path / "a.tif", SMALL, 3)


@pytest.mark.parametrize(
    "options", ["-c jpeg:95 -r 16", "-c jpeg:r:95 -t", "-c lzw:2 -p separate", "-c zip -f lsb2msb"]
)
def test_copies_by_libtiff(tmp_path, options):
    tool("tiffcp", *options.split(), tiff(tmp_path / "in.tif", SMALL, tile=None), tmp_path / "a.tif")
    assert_shows(tmp_path / "a.tif", SMALL)


def test_inks_are_read_through_their_profile(tmp_path):
    for name in ("a.tif", "a.jpg"):
        tool("vips", "icc_transform", tiff(tmp_path / "in.tif", SMALL), tmp_path / name, "cmyk", "--input-profile=srgb")
        tool(
            "vips", "icc_transform", tmp_path / name, tmp_path / "back.png", "srgb", "--embedded", "--intent=perceptual"
        )
        assert_shows(tmp_path / name, np.asarray(Image.open(tmp_path / "back.png")))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"imagej": True, "resolution": (2, 2), "resolutionunit": "NONE", "metadata": {"unit": "um"}},
        {"metadata": {}},
        {"ome": True, "metadata": {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}, "resolution": (1, 1)},
        {"description": APERIO, "resolution": (1, 1)},
    ],
    ids=["plain", "imagej", "tifffile", "ome", "aperio"],
)
def test_the_command_for_a_huge_image_makes_a_file_that_reads_right(tmp_path, monkeypatch, options):
    monkeypatch.setattr(arrays, "MAX_FLAT_PIXELS", 1000)
    with pytest.raises(SlideError, match="over the limit") as refusal:
        open_slide(tiff(tmp_path / "a.tif", SMALL, tile=None, **options))
    assert_shows(made := follow_advice(refusal.value, tmp_path / "a.tif"), SMALL)
    assert open_slide(made).mpp == pytest.approx((0.5, 0.5)) and len(open_slide(made).levels) > 1


@pytest.mark.parametrize("name", [name for name in TIFFS if name != "lossless jpeg"])
def test_whatever_encoding_it_is_offered_for(tmp_path, monkeypatch, name):
    monkeypatch.setattr(arrays, "MAX_FLAT_PIXELS", 1000)
    samples, options = TIFFS[name]
    with pytest.raises(SlideError, match="over the limit") as refusal:
        open_slide(tiff(tmp_path / "a.tif", samples, **options, **LAYOUTS["strips"]))
    if "vips" in refusal.value.cause:
        assert_shows(follow_advice(refusal.value, tmp_path / "a.tif"), SMALL, 3)
    else:
        assert "compression" in options or "ycbcr" in name


def test_that_command_is_not_offered_where_it_would_lose_pages(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "MAX_FLAT_PIXELS", 1000)
    with pytest.raises(SlideError, match=r"without tiles; export it"):
        open_slide(tiff(tmp_path / "a.tif", np.stack([SMALL] * 2), tile=None))


def subsampled_ycbcr(path):
    blocks = ycbcr(SMALL).reshape(160, 2, 200, 2, 3).transpose(0, 2, 4, 1, 3).reshape(160, 200, 3, 4)
    data = np.dstack([blocks[:, :, 0], blocks[:, :, 1:].mean(3).round().astype(np.uint8)])
    options = {"tile": None, "rowsperstrip": 320, "photometric": "ycbcr", "subsampling": (1, 1)}
    retag(streams(path, [imagecodecs.zlib_encode(data)], "zlib", **options), YCbCrSubSampling=(2, 2))


def lab(path):
    tiff(path, cv2.cvtColor(SMALL, cv2.COLOR_RGB2LAB) ^ np.uint8([0, 128, 128]), photometric="cielab", tile=None)


@pytest.mark.parametrize(("write", "name"), [(lab, "CIE Lab"), (subsampled_ycbcr, "subsampled YCbCr")])
def test_other_colour_spaces_are_refused_by_name_with_a_command_that_works(tmp_path, write, name):
    write(tmp_path / "a.tif")
    with pytest.raises(SlideError, match=f"colour space, {name}") as refusal:
        open_slide(tmp_path / "a.tif")
    assert_shows(made := follow_advice(refusal.value, tmp_path / "a.tif"), SMALL, 4)
    assert open_slide(made).mpp == pytest.approx((0.5, 0.5))


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"PhotometricInterpretation": 0}, "colour space, MINISWHITE"),
        ({"PhotometricInterpretation": 9}, "colour space, ICCLAB"),
        ({"Compression": 32809}, "compression, THUNDERSCAN, is not supported"),
        ({"Predictor": 77}, "predictor, number 77"),
        ({"Compression": 12345}, "compression, number 12345"),
    ],
)
def test_what_is_not_supported_is_not_called_damaged(tmp_path, tags, cause):
    with pytest.raises(SlideError, match=cause):
        open_slide(retag(tiff(tmp_path / "a.tif", SMALL, compression="zlib", predictor=True), **tags))


def camera_jpeg(**options):
    Image.fromarray(SMALL).save(file := io.BytesIO(), "JPEG", quality=95, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "slip",
    [
        *(
            lambda data, filler=filler: data[:-2] + filler + data[-2:]
            for filler in (b"\0" * 9, b"\0" * 4000, b"U" * 30, bytes(range(1, 60)))
        ),
        lambda data: data[:-2],
        lambda data: data + bytes(5000),
        lambda data: data[:20] + b"\0\0\7" + data[20:],
        lambda data: data[:11] + b"\2" + data[12:],
        lambda data: data.replace(b"\x03\x11\x00\x3f\x00", b"\x03\x11\x00\x00\x00", 1),
    ],
)
def test_slips_of_cameras_that_cost_no_pixel(tmp_path, slip):
    assert slip(camera_jpeg()) != camera_jpeg()
    (tmp_path / "a.jpg").write_bytes(slip(camera_jpeg()))
    assert_shows(tmp_path / "a.jpg", np.asarray(Image.open(io.BytesIO(camera_jpeg()))), 0.5)


@pytest.mark.parametrize("blocks", [7, 25, 100])
@pytest.mark.parametrize("markers", [rb"\xff[\xd0-\xd7\xd9]", rb"\xff\xd2"], ids=["all", "some"])
@pytest.mark.parametrize("filler", [bytes(3), bytes(200), b"U" * 30, bytes(range(1, 60))], ids=range(4))
def test_filler_before_restart_markers(tmp_path, blocks, markers, filler):
    data = camera_jpeg(restart_marker_blocks=blocks)
    start = data.index(b"\xff\xda")
    (tmp_path / "a.jpg").write_bytes(data[:start] + re.sub(markers, lambda found: filler + found[0], data[start:]))
    assert_shows(tmp_path / "a.jpg", np.asarray(Image.open(io.BytesIO(data))), 0.5)


@pytest.mark.parametrize("filler", [bytes(3), bytes(200), b"U" * 30], ids=range(3))
def test_filler_between_the_scans_of_a_progressive_jpeg(tmp_path, filler):
    data = camera_jpeg(progressive=True)
    head, *scans = re.split(rb"(?=\xff\xda)", data)
    padded = [re.sub(rb"(?=\xff[\xc4\xd9])|$", filler, scan, count=1) for scan in scans]
    (tmp_path / "a.jpg").write_bytes(head + b"".join(padded))
    assert_shows(tmp_path / "a.jpg", np.asarray(Image.open(io.BytesIO(data))), 0.5)
    assert not open_slide(tmp_path / "a.jpg").doubts()
    padded[4] = padded[4][:100] + padded[4][400:]
    (tmp_path / "a.jpg").write_bytes(head + b"".join(padded))
    with pytest.raises(SlideError, match="damaged"):
        open_slide(tmp_path / "a.jpg")


def test_filler_that_damage_could_have_left_is_flagged(tmp_path):
    for filler, doubts in ((bytes(30), 0), (bytes(range(1, 60)), 1)):
        (tmp_path / "a.jpg").write_bytes(camera_jpeg()[:-2] + filler + b"\xff\xd9")
        assert len(open_slide(tmp_path / "a.jpg").doubts()) == doubts


@pytest.mark.parametrize("damage", [lambda part: part[:-200], lambda part: part[:-200] + bytes(2000), lambda _: b""])
def test_such_filler_hides_no_damage_in_a_later_interval(tmp_path, damage):
    parts = re.split(rb"(\xff[\xd0-\xd7])", camera_jpeg(restart_marker_rows=1))
    parts[4] += b"U" * 30
    parts[20] = damage(parts[20])
    (tmp_path / "a.jpg").write_bytes(b"".join(parts))
    with pytest.raises(SlideError, match="damaged"):
        open_slide(tmp_path / "a.jpg")


@pytest.mark.parametrize("lost", [300, 9000])
def test_zeros_in_place_of_pixels_are_no_filler(tmp_path, lost):
    (tmp_path / "a.jpg").write_bytes(camera_jpeg()[: -2 - lost] + bytes(10 * lost) + b"\xff\xd9")
    with pytest.raises(SlideError, match="damaged"):
        open_slide(tmp_path / "a.jpg")


def test_nor_is_what_damage_leaves_over(tmp_path):
    data, ended_early = camera_jpeg(), 0
    for place in range(1000, len(data) - 2000, 500):
        (tmp_path / "a.jpg").write_bytes(damaged := data[:place] + bytes(range(1, 200)) + data[place + 199 :])
        try:
            simplejpeg.decode_jpeg(damaged)
        except ValueError as complaint:
            ended_early += "extraneous" in str(complaint)
            with pytest.raises(SlideError, match="damaged"):
                open_slide(tmp_path / "a.jpg")
    assert ended_early > 5


@needs_shared
@pytest.mark.parametrize("folder", ["cric", "lbc", "nuclei"])
def test_real_fields_tell_their_colour_space(folder):
    files = sorted((SHARED / folder).rglob("*.jpg"))
    assert files
    for file in files[:: 1 + len(files) // 8]:
        pixels = open_slide(file).read(0, 0, 384, 384)
        assert not holds_ycbcr(pixels.reshape(-1, 3), 8) and holds_ycbcr(ycbcr(pixels).reshape(-1, 3), 8)
