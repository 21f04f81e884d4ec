import io

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from pass_ray.data.patches import patch_size, read_patch
from pass_ray.data.scale import commonest_size
from pass_ray.io.images import UnreadableError, decode, encode
from tests.making import crop, load, save

RGB = crop(0)
GREY = np.repeat(RGB[..., :1], 3, axis=2)


@pytest.mark.parametrize("name", ["é x.png", "a.tiff", "a.BMP"])
def test_lossless_files_give_their_pixels(tmp_path, name):
    assert np.array_equal(read_patch({"path": str(save(tmp_path / name, RGB))}), RGB)


def test_other_pixel_formats_look_as_in_a_viewer(tmp_path):
    def shown(image, name="a.png", **options):
        return decode(save(tmp_path / name, image, **options).read_bytes())

    assert np.array_equal(shown(RGB[..., 0]), GREY)
    for name in ("a.png", "a.tif"):
        assert np.array_equal(shown(RGB[..., 0].astype(np.uint16) * 257, name), GREY)
        deep = cv2.imencode(name, RGB[..., ::-1].astype(np.uint16) * 257)[1].tobytes()
        assert np.array_equal(decode(deep), RGB)
    palette = Image.fromarray(RGB).quantize(16)
    colours = np.reshape(palette.getpalette(), (-1, 3))
    assert np.array_equal(shown(palette), colours[np.asarray(palette)])
    assert (shown(palette, transparency=3)[np.asarray(palette) == 3] == 255).all()
    alpha = np.tile(np.uint8([0, 128, 255]), (48, 16))[..., None]
    on_white = RGB * (alpha / 255) + 255 - alpha
    assert np.abs(shown(np.dstack([RGB, alpha])) - on_white).max() <= 1
    assert (
        np.abs(
            shown(Image.fromarray(RGB).convert("CMYK"), "a.JPG", quality=100) - RGB.astype(int)
        ).mean()
        < 2
    )


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_orientation_is_honoured(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    row = {"path": str(save(tmp_path / name, RGB[:20], exif=exif))}
    assert patch_size(row) == (20, 48)
    assert np.abs(read_patch(row) - np.rot90(RGB[:20], -1).astype(int)).mean() < 8


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.6])
def test_a_cut_off_file_is_unreadable(tmp_path, name, kept):
    content = save(tmp_path / name, crop(0, 128)).read_bytes()
    with pytest.raises(UnreadableError):
        decode(content[: int(len(content) * kept)], (32, 32))


@pytest.mark.parametrize("side", [10_001, 20_000])
def test_past_100_megapixels_is_refused(tmp_path, side):
    with pytest.raises(UnreadableError, match="100 megapixels"):
        decode(save(tmp_path / "a.png", Image.new("1", (side, side))).read_bytes())


def test_what_we_write_other_libraries_read():
    for image in (RGB, RGB[:7, :, 0], RGB[:1, :1]):
        assert np.array_equal(load(io.BytesIO(encode(image, "png"))), image)
    assert np.array_equal(cv2.imdecode(np.frombuffer(encode(RGB, "png"), "u1"), 1)[..., ::-1], RGB)
    assert np.abs(load(io.BytesIO(encode(RGB, "jpg"))) - RGB.astype(int)).mean() < 3


def test_the_commonest_size_is_used_and_said(tmp_path, capsys):
    paths = [str(save(tmp_path / f"{n}.png", crop(n, side))) for n, side in enumerate([72, 64, 64])]
    assert commonest_size(pd.DataFrame({"path": paths})) == (64, 64)
    assert "commonest, 64 x 64" in capsys.readouterr().out
    assert read_patch({"path": paths[0]}, (64, 64)).shape == (64, 64, 3)


def test_a_png_has_the_same_bytes_wherever_in_memory_it_is_made():
    """ISA-L could hash its own address into one of 8,192 buckets, and so miss or find a match."""
    rng = np.random.default_rng(0)
    start = rng.integers(0, 16, 40)
    repeats = [[*start[at : at + 5], 99 + at] for at in range(24)]
    row = np.concatenate([start, rng.integers(0, 16, 300), *repeats, rng.integers(0, 16, 600)])
    image = row.astype(np.uint8)[None]
    padding, files = [], set()
    for _ in range(30_000):
        padding.append(np.empty(1 << 16, np.uint8))  # Never touched, so it takes little memory.
        files.add(encode(image, "png"))
    assert [np.array_equal(decode(file)[..., 0], image) for file in files] == [True]
