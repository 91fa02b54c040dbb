"""Loads images as floats from 0 to 1: scikit-image's photographs, or the user's own file."""

from pathlib import Path

import cv2
import numpy as np
from skimage import color, data, util

# All ship inside the package. `camera` is held out.
TRAINING = ("astronaut", "brick", "chelsea", "coffee", "coins", "grass", "gravel", "moon", "rocket")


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
    """`[height, width, 1 or 3]`, upright and without any alpha channel."""
    try:
        contents = np.frombuffer(path.read_bytes(), np.uint8)
    except OSError as error:
        raise ImageError(f"cannot read {path}: {error}") from error
    try:
        # Pillow would cut 16-bit colour down to 8 bits.
        image = cv2.imdecode(contents, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    except cv2.error:
        image = None
    if image is None:
        raise ImageError(f"{path} is not an image in a known format, such as PNG, JPEG or TIFF")
    if image.dtype not in (np.uint8, np.uint16):
        raise ImageError(f"{path} must have 8 or 16 bits a channel, got {image.dtype}")
    planes = util.img_as_float32(np.atleast_3d(image)[..., ::-1])
    is_grey = (planes == planes[..., :1]).all()
    return planes[..., :1] if is_grey else planes
