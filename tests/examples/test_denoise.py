"""The denoising example."""

import numpy as np
import pytest
from flax import nnx
from PIL import Image

import denoise
import photographs

pytestmark = pytest.mark.usefixtures("standard_promotion")


def test_a_bad_image_ends_the_run(tmp_path):
    with pytest.raises(SystemExit, match="error: cannot read"):
        denoise.main([str(tmp_path / "missing.png")])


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
    Image.fromarray(np.uint8(grey * [255, 195, 117])).save(tmp_path / "image.png")
    options = ["--size", "small", "--steps", "100", "--plot", str(tmp_path / "plot.png")]
    assert denoise.main([str(tmp_path / "image.png"), *options]) > 6
    assert photographs.read(tmp_path / "plot.png").shape == (1020, 1440, 3)
