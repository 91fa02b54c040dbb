"""Loads images as floats from 0 to 1: scikit-image's photographs, or the user's own file."""

from pathlib import Path

import numpy as np
import OpenImageIO as oiio
from skimage import color, data, util

# All ship inside the package. `camera` is held out.
TRAINING = ("astronaut", "brick", "chelsea", "coffee", "coins", "grass", "gravel", "moon", "rocket")
FORMATS = ("bmp", "gif", "jpeg", "jpeg2000", "jpegxl", "png", "pnm", "tiff", "webp")
ADVICE = f"The formats are {', '.join(FORMATS)}. Some run-length BMPs must be saved as PNG"
MAX_PIXELS = 250_000_000
TIFF_MIN_IS_WHITE, TIFF_CIELAB = 0, 8


class ImageError(Exception):
    """The image cannot be used. The message says why."""


def training_set() -> list[np.ndarray]:
    """In grey, as `[height, width]`."""
    images = [util.img_as_float32(getattr(data, name)()) for name in TRAINING]
    return [color.rgb2gray(image) if image.ndim == 3 else image for image in images]


def held_out() -> np.ndarray:
    """`[height, width, 1]`."""
    return util.img_as_float32(data.camera())[..., None]


def read(path: Path) -> np.ndarray:
    """`[height, width, 1 or 3]`: the first frame, upright, and on white where it is transparent."""
    pixels, spec = _decode(path)
    photometric = spec.get("tiff:PhotometricInterpretation")
    colours = 3 if spec.nchannels >= 3 else 1
    planes, alpha = pixels[..., :colours], pixels[..., colours:]
    if photometric == TIFF_MIN_IS_WHITE and spec.format == "uint16":
        planes = 1 - planes  # OpenImageIO does this only up to 8 bits.
    if (alpha < 1).any():
        is_premultiplied = photometric is not None and not spec.get("oiio:UnassociatedAlpha")
        planes = (planes if is_premultiplied else planes * alpha) + (1 - alpha)
        if np.allclose(planes, 1):
            raise ImageError(f"{path} is transparent, and blank on white. Give it a background")
    is_grey = (planes == planes[..., :1]).all()
    image = oiio.ImageBuf(np.ascontiguousarray(planes[..., :1] if is_grey else planes))
    if spec.get("Orientation") in range(1, 9):  # Viewers ignore any other value.
        image.specmod()["Orientation"] = spec["Orientation"]
    return np.asarray(oiio.ImageBufAlgo.reorient(image).get_pixels())


def _decode(path: Path) -> tuple[np.ndarray, oiio.ImageSpec]:
    options = oiio.ImageSpec()
    options["oiio:UnassociatedAlpha"] = 1  # as stored, since only some readers premultiply
    try:
        file = oiio.ImageInput.open(str(path), options)
    except TypeError as error:
        raise ImageError(f"cannot read {bytes(path)!r}, whose name is not UTF-8") from error
    if file is None or file.format_name() not in FORMATS:
        cause = f"It is {file.format_name()}" if file else oiio.geterror()
        raise ImageError(f"cannot read {path}. {cause}\n{ADVICE}")
    spec = file.spec()
    _check(path, spec, file.format_name())
    file.geterror()  # Clears warnings about metadata. One about the pixels means damage.
    pixels = file.read_image("float")
    if pixels is None or file.has_error:
        raise ImageError(f"cannot read {path}. {file.geterror()}")
    is_padded = file.format_name() == "bmp" and not pixels[..., 3:].any()  # to 32 bits, with zeros
    return pixels[..., :3] if is_padded else pixels, spec


def _check(path: Path, spec: oiio.ImageSpec, kind: str) -> None:
    if spec.image_pixels() > MAX_PIXELS:
        raise ImageError(f"{path} has {spec.image_pixels():,} pixels. The limit is {MAX_PIXELS:,}")
    if spec.format not in ("uint8", "uint16"):
        raise ImageError(f"{path} must have at most 16 bits a channel, unsigned, got {spec.format}")
    photometric = spec.get("tiff:PhotometricInterpretation", 1)
    known = ["Y"] if photometric == TIFF_MIN_IS_WHITE else ["Y", "YA", "I", "RGB", "RGBA"]
    if "".join(spec.channelnames) not in known or photometric >= TIFF_CIELAB:
        colours = spec.get("tiff:ColorSpace", ", ".join(spec.channelnames))
        raise ImageError(
            f"{path} has {spec.nchannels} channels ({colours}). Save it as plain grey or RGB"
        )
    # OpenImageIO does not report what would settle these two.
    if kind == "jpeg2000" and spec.nchannels == 4:
        raise ImageError(f"{path} is a JPEG 2000 that may be CMYK or transparent. Save it as a PNG")
    if spec.get("bmp:bitsperpixel") == 16 and spec.get("bmp:version", 0) > 3:
        raise ImageError(f"{path} is a 16-bit BMP that may be transparent. Save it as a PNG")
