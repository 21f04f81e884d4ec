"""Tissue is kept, and glass, pen and the coverslip's edge are not."""

import cv2
import numpy as np
import pytest
import shapely
from PIL import Image
from skimage import color

from pass_ray import TileSettings
from pass_ray.io.images import resize
from pass_ray.io.slide import Slide
from pass_ray.kernels.artefacts import artefact_mask
from pass_ray.kernels.tissue import glass_colour, tissue_mask
from pass_ray.reports.drawing import COLOURS
from pass_ray.tiling.cohort import read_cohort
from pass_ray.tiling.grid import find_tiles
from pass_ray.tiling.overview import draw_overview
from pass_ray.tiling.slide_tissue import find_tissue
from tests.slides import GLASS, feature, geojson, pyramid, tissue_of

INKS = {
    "black": (25, 25, 30),
    "green": (30, 130, 70),
    "teal": (20, 140, 140),
    "blue": (30, 70, 180),
    "royal blue": (30, 30, 200),
    "navy": (20, 30, 90),
    "thin blue": (100, 140, 215),
    "violet": (120, 40, 180),
    "red": (205, 30, 45),
    "orange": (240, 140, 30),
}


def tiled(path, use_truth=True, **settings):
    settings = TileSettings(**settings)
    (entry,) = read_cohort(str(path), settings)
    return find_tiles(entry, settings, use_truth=use_truth)


def slide_with_tissue(glass=GLASS):
    """1,024 px, with tissue on 16 of its 64 tiles of 128 px."""
    image = np.empty((1024, 1024, 3), np.uint8)
    image[:] = glass
    image[256:768, 128:640] = tissue_of(512, 512)
    return image


def drawn(image, ink, dot=False):
    """A curved stroke or a dot, out of focus, right of the tissue."""
    opacity = np.zeros(image.shape[:2], np.float32)
    if dot:
        cv2.circle(opacity, (850, 500), 60, 1, -1)
    else:
        cv2.ellipse(opacity, (600, 512), (300, 420), 0, -70, 70, 1, 44)
    opacity = cv2.GaussianBlur(opacity, (0, 0), 3)[..., None]
    return (image * (np.array(ink) / GLASS) ** opacity).astype(np.uint8)


def artefacts_of(picture):
    return artefact_mask(picture, glass_colour(picture))


@pytest.mark.parametrize("glass", [(240, 232, 220), (225, 235, 242), 190, GLASS])
def test_glass_of_any_tint_is_left_out(tmp_path, glass):
    image = slide_with_tissue(glass)
    image[896:] = 255  # Unscanned.
    assert len(tiled(pyramid(tmp_path / "s.tif", image), tile_size=128).tiles) == 16


def test_real_slides_that_are_all_tissue_keep_all(real_data, tmp_path):
    for name in ("stroma", "debris", "lympho", "mucosa", "tumor"):
        files = sorted((real_data / "crc/train" / name).iterdir())[:16]
        patches = np.array([Image.open(file).convert("RGB") for file in files])
        mosaic = np.vstack([np.hstack(row) for row in patches.reshape(4, 4, 150, 150, 3)])
        assert len(tiled(pyramid(tmp_path / f"{name}.tif", mosaic), tile_size=150).tiles) == 16


@pytest.mark.parametrize(
    ("ink", "dot"),
    [*((ink, False) for ink in INKS), *((ink, True) for ink in ("black", "green", "blue"))],
)
def test_pen_is_left_out(tmp_path, ink, dot):
    image = drawn(slide_with_tissue(), INKS[ink], dot)
    found = tiled(pyramid(tmp_path / "s.tif", image), tile_size=128)
    assert len(found.tiles) == 16
    assert found.record["artefact_tiles"] >= 2


def test_a_coverslips_corner_is_left_out_and_drawn(tmp_path):
    image = slide_with_tissue()
    plain = draw_overview("s", tiled(pyramid(tmp_path / "plain.tif", image), tile_size=128))
    cv2.polylines(image, [np.array([(0, 90), (900, 60), (930, 1024)])], False, (120, 120, 118), 20)
    found = tiled(pyramid(tmp_path / "s.tif", image), tile_size=128)
    assert len(found.tiles) == 16
    assert (draw_overview("s", found)[:, :1200] == COLOURS[3]).all(2).sum() > 10_000
    assert not (plain == COLOURS[3]).all(2).any()


def test_outlined_tumour_is_never_pen_and_prediction_does_not_see_outlines(tmp_path):
    path = pyramid(tmp_path / "s.tif", drawn(slide_with_tissue(), INKS["blue"]))
    geojson(tmp_path / "json/s.geojson", feature(shapely.box(768, 384, 1024, 640)))
    settings = {"tile_size": 128, "annotations": str(tmp_path / "json"), "exhaustive": True}
    found = tiled(path, **settings)
    assert found.tiles["label"].value_counts().to_dict() == {"normal": 16, "tumor": 4}
    blind = tiled(path, use_truth=False, **settings)
    assert blind.tiles["label"].tolist() == ["normal"] * 16
    assert blind.exhaustive
    assert blind.tiles["id"].equals(tiled(path, tile_size=128).tiles["id"])


def as_cores(texture):
    """A slide of needle biopsies, which are shaped as pen strokes are, and of small fragments."""
    shape = np.zeros((600, 1200), np.uint8)
    cv2.line(shape, (60, 60), (1140, 80), 1, 40)
    cv2.ellipse(shape, (600, 100), (450, 200), 0, 20, 160, 1, 24)
    cv2.circle(shape, (300, 480), 70, 1, -1)
    cv2.circle(shape, (800, 480), 15, 1, -1)
    texture = np.tile(texture, (600 // len(texture) + 1, 1200 // texture.shape[1] + 1, 1))
    return np.where(shape[..., None], texture[:600, :1200], np.uint8(GLASS))


@pytest.mark.parametrize("downsample", [1, 8])
@pytest.mark.parametrize("stain", ["both", "haematoxylin", "dab"])
@pytest.mark.parametrize("strength", [0.5, 1, 3])
def test_stained_cores_are_not_pen(tissue, downsample, stain, strength):
    amounts = color.rgb2hed(resize(tissue, (512 // downsample,) * 2))
    weights = {"both": (1, 1, 1), "haematoxylin": (2, 0, 0), "dab": (0, 0, 1)}[stain]
    texture = color.hed2rgb(amounts * weights * strength) * GLASS
    assert not artefacts_of(as_cores(texture.astype(np.uint8))).any()


@pytest.mark.parametrize("downsample", [1, 5])
def test_real_blood_lymphocytes_and_muscle_as_cores_are_not_pen(real_data, downsample):
    for name, x, y, side in [
        ("idc/slides/12871.tif", 295, 660, 30),  # A clot.
        ("idc/slides/13689.tif", 1125, 390, 40),  # Fresh blood.
        ("idc/slides/15514.tif", 800, 1200, 400),
        ("slides/TCGA-CR-7395-01A-01-TS1.svs", 1300, 1300, 600),
    ]:
        texture = Slide(str(real_data / name)).reader.read(0, x, y, side, side)
        assert not artefacts_of(as_cores(resize(texture, (side // downsample,) * 2))).any(), name


def kept_pixels(path, extent):
    """Whether each pixel of a slide counts as tissue."""
    slide = Slide(str(path))
    xs, ys = (np.arange(0, length, extent) for length in slide.sizes[0])
    found = find_tissue(slide, xs, ys, extent, np.zeros(len(xs) * len(ys), bool))
    return resize(found.tissue.view(np.uint8) * 255, slide.sizes[0]) > 127


def given_mask(real_data, name):
    return np.asarray(Image.open(real_data / f"odd/{name}_mask.png").convert("L")) > 127


@pytest.mark.parametrize("name", ["pen_black", "coverslip_edge_ihc"])
@pytest.mark.parametrize("extent", [16, 64, 256])
def test_real_black_pen_and_coverslip_edge(real_data, name, extent):
    kept = kept_pixels(real_data / f"odd/{name}.png", extent)
    assert kept[given_mask(real_data, name)].mean() < 0.05


# The outline of the section in pen_red.png. Ink outside it lies on glass.
SECTION = [
    *((175, 100), (300, 95), (380, 140), (745, 190), (750, 750), (520, 920), (100, 850)),
    *((75, 690), (135, 590), (140, 460), (175, 440), (165, 200)),
]


@pytest.mark.parametrize(
    "channels", [[0, 1, 2], [1, 0, 2], [1, 2, 0]], ids=["red", "green", "blue"]
)
def test_a_real_streaky_pen_in_three_colours(real_data, tmp_path, channels):
    image = np.array(Image.open(real_data / "odd/pen_red.png"))
    section = cv2.fillPoly(np.zeros(image.shape[:2], np.uint8), [np.array(SECTION)], 1).view(bool)
    with_ink = tissue_mask(image)
    image[~section] = image[~section][:, channels]
    Image.fromarray(image).save(tmp_path / "s.png", compress_level=1)
    kept = kept_pixels(tmp_path / "s.png", 32)
    ink = given_mask(real_data, "pen_red")
    assert kept[ink & ~section].mean() < 0.15
    near_ink = cv2.dilate(ink.view(np.uint8), np.ones((17, 17), np.uint8)).view(bool)
    assert kept[section & with_ink & ~near_ink].mean() > 0.99


@pytest.mark.parametrize(
    "name",
    [
        "slides/CMU-1-Small-Region.svs",
        "slides/TCGA-CR-7395-01A-01-TS1.svs",
        *(f"idc/slides/{number}.tif" for number in (9228, 12871, 13404, 13689, 15514, 16534)),
    ],
)
def test_no_real_tissue_is_taken_for_an_artefact(real_data, name):
    slide = Slide(str(real_data / name))
    artefacts = artefacts_of(slide.thumbnail(max(slide.sizes[0]) / 1200))
    if "13404" in name:  # A coverslip's edge runs along its foot.
        assert artefacts[-30:].any(0).mean() > 0.9
        artefacts = artefacts[:-30]
    assert not artefacts.any()
