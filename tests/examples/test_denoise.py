"""The denoising example, and the forms that its image comes in."""

import cv2
import numpy as np
import pytest
from flax import nnx

import denoise
import photographs

pytestmark = pytest.mark.usefixtures("standard_promotion")


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_images_keep_their_depth_and_colours(tmp_path, channels, dtype, suffix):
    top = np.iinfo(dtype).max
    pixels = np.random.default_rng(0).integers(top, size=(5, 9, channels), dtype=dtype)
    pixels[..., 3:] = top
    cv2.imwrite(tmp_path / f"image{suffix}", pixels)  # which takes blue first
    expected = pixels[..., :3][..., ::-1] / top
    np.testing.assert_allclose(photographs.read(tmp_path / f"image{suffix}"), expected, atol=1e-7)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (None, "cannot read"),
        (b"", "not an image"),
        (b"P5\n40000 40000\n255\n", "not an image"),
        (b"\x89PNG\r\n\x1a\n and no more", "not an image"),
        (cv2.imencode(".tif", np.ones((2, 2), np.float32))[1].tobytes(), "8 or 16 bits"),
    ],
    ids=range(5),
)
def test_bad_images(tmp_path, contents, message):
    if contents is not None:
        (tmp_path / "image").write_bytes(contents)
    with pytest.raises(SystemExit, match=message):
        denoise.main([str(tmp_path / "image")])


def test_grey_that_is_stored_as_colour_stays_grey(tmp_path):
    cv2.imwrite(tmp_path / "image.png", np.full((2, 3, 4), 51, np.uint8))
    assert photographs.read(tmp_path / "image.png").shape == (2, 3, 1)


def test_the_plot_does_not_overwrite_the_image(tmp_path, capsys):
    with pytest.raises(SystemExit):
        denoise.main([str(tmp_path / "a.png"), "--plot", str(tmp_path / "a.png")])
    assert "would overwrite" in capsys.readouterr().err


@pytest.mark.parametrize("shape", [(1, 1, 1), (23, 10, 3)])
def test_bands_of_rows_give_what_the_whole_image_gives(monkeypatch, shape):
    prior = denoise.Prior("kernel", nnx.Rngs(0))
    image = np.random.default_rng(0).random(shape, np.float32)
    whole = denoise.denoise(prior, image, 0.1)
    monkeypatch.setattr(denoise, "BAND_PIXELS", 50)
    np.testing.assert_allclose(denoise.denoise(prior, image, 0.1), whole, atol=1e-5)
    np.testing.assert_allclose(denoise.denoise(prior, image, 1e-6), image, atol=1e-5)


@pytest.mark.optimized
@pytest.mark.slow
def test_a_short_run_denoises_a_colour_image(tmp_path):
    grey = photographs.held_out()[100:200, 200:300]
    cv2.imwrite(tmp_path / "image.png", np.uint16(grey * [30_000, 50_000, 65_535]))
    options = ["--size", "small", "--steps", "100", "--plot", str(tmp_path / "plot.png")]
    assert denoise.main([str(tmp_path / "image.png"), *options]) > 6
    assert cv2.imread(tmp_path / "plot.png").shape == (1020, 1440, 3)
