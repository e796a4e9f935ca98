import cv2
import numpy as np
import pytest
from PIL import Image

from tests.drawn import SHARED, cells, needs_shared, tiff
from tests.slides.writers import PIXELS, index, tool
from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.slides.opening import open_slide

GLASS = np.full((300, 300, 3), 240, np.uint8)


@pytest.mark.parametrize(("unit", "microns"), [("INCH", 25400), ("CENTIMETER", 1e4), ("MILLIMETER", 1e3)])
def test_every_unit_gives_the_same_scale(tmp_path, unit, microns):
    source = tiff(tmp_path / "a.tif", GLASS, None, resolution=(microns / 0.25,) * 2, resolutionunit=unit)
    assert open_slide(source).mpp == pytest.approx((0.25, 0.25))


@pytest.mark.parametrize(("value", "unit"), [(72, "INCH"), (10, "CENTIMETER"), (1200, "INCH"), (1, "NONE")])
def test_a_placeholder_is_no_scale(tmp_path, value, unit):
    source = tiff(tmp_path / "a.tif", GLASS, None, resolution=(value, value), resolutionunit=unit)
    with pytest.raises(SlideError, match=r"a\.tif.*--mpp"):
        index(source)
    assert index(source, mpp=0.5).canvas.slide_mpp == (0.5, 0.5)


def test_a_photographs_dpi_is_no_scale(tmp_path):
    Image.fromarray(GLASS).save(tmp_path / "a.jpg", dpi=(300, 300))
    assert open_slide(tmp_path / "a.jpg").mpp is None


def test_pixels_that_are_not_square_are_made_square(tmp_path):
    canvas = index(tiff(tmp_path / "a.tif", GLASS, None, resolution=(4e4, 2.5e4), resolutionunit="CENTIMETER")).canvas
    assert canvas.zoom == pytest.approx((2, 1.25))


def test_ome_sizes_come_in_their_own_unit(tmp_path):
    sizes = {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 250, "PhysicalSizeYUnit": "nm"}
    assert open_slide(tiff(tmp_path / "a.ome.tif", GLASS, None, metadata=sizes)).mpp == pytest.approx((0.25, 0.25))


def test_an_aperio_scale_with_a_decimal_comma(tmp_path):
    source = tiff(tmp_path / "a.svs", GLASS, None, description="Aperio Image Library\n300x300|AppMag = 40|MPP = 0,2520")
    assert open_slide(source).mpp == (0.252, 0.252)


@pytest.mark.parametrize(
    "description",
    [
        "Aperio Image|AppMag = 40|MPP = 0.25",
        "Aperio Image Library\n300x300|AppMag=40|MPP=0.250000|",
        "Aperio Image Library\n300x300|Note = 宫颈|MPP = 2.5e-1".encode("gbk"),
        "KFBIO\n300x300|AppMag = 40|MPP = 0.25",
    ],
)
def test_scanners_that_imitate_aperio(tmp_path, description):
    assert open_slide(tiff(tmp_path / "a.svs", GLASS, None, description=description)).mpp == (0.25, 0.25)


@pytest.mark.parametrize(
    ("unit", "pixels"), [("micron", 4), ("microns", 4), ("um", 4), ("µm", 4), ("nm", 0.004), ("mm", 4000)]
)
def test_imagej_states_its_unit_in_words(tmp_path, unit, pixels):
    options = {"tile": None, "imagej": True, "resolution": (pixels, pixels), "metadata": {"unit": unit}}
    assert open_slide(tiff(tmp_path / "a.tif", GLASS, None, **options)).mpp == pytest.approx((0.25, 0.25))


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.webp"])
def test_the_scale_that_libvips_writes_is_read(tmp_path, name):
    tool("vips", "copy", tiff(tmp_path / "in.tif", GLASS, 0.25), tmp_path / name)
    assert open_slide(tmp_path / name).mpp == pytest.approx((0.25, 0.25), rel=1e-3)


@pytest.mark.parametrize(("repeats", "mpp"), [(1, 0.025), (1, 0.05), (12, 0.05)])
def test_a_scale_ten_times_too_fine_is_refused(tmp_path, repeats, mpp):
    source = tiff(tmp_path / "a.tif", np.tile(PIXELS, (1, repeats, 1)), mpp)
    with pytest.raises(SlideError, match=r"cannot be right.*--mpp"):
        index(source)
    assert len(index(source, mpp=0.5).tiles)


def test_a_field_under_oil_immersion_keeps_its_scale(tmp_path):
    pixels = cv2.resize(PIXELS[200:400, 300:500], None, fx=8, fy=8, interpolation=cv2.INTER_CUBIC)
    assert index(tiff(tmp_path / "a.tif", pixels, 0.0625)).canvas.slide_mpp == (0.0625, 0.0625)


def test_coarse_and_dark_scans_are_refused(tmp_path):
    with pytest.raises(SlideError, match="too coarse"):
        index(tiff(tmp_path / "coarse.tif", GLASS, 2.0))
    with pytest.raises(SlideError, match="fluorescence"):
        index(tiff(tmp_path / "dark.tif", (255 - cells()[0]) // np.uint8([8, 8, 1])))
    with pytest.raises(SlideError, match="fluorescence"):
        index(tiff(tmp_path / "grey.tif", GLASS[..., 0], photometric="minisblack"))


@needs_shared
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("tcga-cr-7395-01a-01-ts1.svs", "--mpp"),
        ("test3-DAPI-2-(387).ndpi", "fluorescence"),
        ("multi_frame_jpeg_camelyon_challenge_image.dcm", "too coarse"),
    ],
)
def test_real_files_are_refused_with_their_cause(name, cause):
    with pytest.raises(SlideError, match=cause):
        index(SHARED / "slides" / name)
