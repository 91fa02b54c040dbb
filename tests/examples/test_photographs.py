"""The forms that an image comes in, written by other libraries than the one that reads them."""

import os
import struct

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps

import photographs

RGBA = np.random.default_rng(0).integers(2**16, size=(5, 9, 4), dtype=np.uint16)
RGB, GREY, ALPHA = RGBA[..., :3], RGBA[..., :1], RGBA[..., 3:]
RGBA8 = np.uint8(RGBA >> 8)
RGB8 = RGBA8[..., :3]


def assert_reads(path, expected, atol=1e-6):
    image = photographs.read(path)
    assert (image.shape, image.dtype) == (expected.shape, np.float32)
    np.testing.assert_allclose(image, expected, atol=atol, err_msg=path.name)


def assert_refuses(path, message):
    with pytest.raises(photographs.ImageError, match=message):
        photographs.read(path)


def on_white(colours, alpha):
    return colours * alpha + 1 - alpha


def test_formats_whatever_the_name(tmp_path):
    for kind in ("png", "tiff", "bmp", "gif", "webp", "ppm"):
        Image.fromarray(RGB8).save(tmp_path / "image.jpg", kind, lossless=True)
        assert_reads(tmp_path / "image.jpg", RGB8 / 255)


def test_tiff_layouts_keep_their_depth(tmp_path):
    for stored, options, expected in [
        (RGB, {"photometric": "rgb", "byteorder": ">"}, RGB),
        (RGB.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}, RGB),
        (~GREY[..., 0], {"photometric": "miniswhite"}, GREY),
        (~RGB8[..., 0], {"photometric": "miniswhite"}, RGB8[..., :1]),
    ]:
        tifffile.imwrite(tmp_path / "image.tif", stored, **options)
        assert_reads(tmp_path / "image.tif", expected / np.iinfo(expected.dtype).max)


def test_a_16_bit_png(tmp_path):
    Image.fromarray(GREY[..., 0]).save(tmp_path / "image.png")
    assert_reads(tmp_path / "image.png", GREY / 65535)


def test_a_12_bit_pgm(tmp_path):
    (tmp_path / "image.pgm").write_bytes(b"P5 9 5 4095\n" + (GREY >> 4).astype(">u2").tobytes())
    assert_reads(tmp_path / "image.pgm", (GREY >> 4) / 4095, atol=2e-5)


def test_palettes_and_cmyk(tmp_path):
    image = Image.fromarray(RGB8)
    for name, stored in {"a.png": image.quantize(), "a.tif": image.convert("CMYK")}.items():
        stored.save(tmp_path / name)
        assert_reads(tmp_path / name, RGB8 / 255)


def test_a_drawing_on_nothing_is_grey_on_white(tmp_path):
    Image.fromarray(RGBA8 * np.uint8([0, 0, 0, 1])).save(tmp_path / "image.png")
    assert_reads(tmp_path / "image.png", 1 - RGBA8[..., 3:] / 255)


def test_transparency(tmp_path):
    for name in ("image.png", "image.tif", "image.webp"):
        Image.fromarray(RGBA8).save(tmp_path / name, lossless=True, exact=True)
        assert_reads(tmp_path / name, on_white(RGB8 / 255, RGBA8[..., 3:] / 255))
    premultiplied = np.dstack([np.uint16(RGB * (ALPHA / 65535)), ALPHA])
    tifffile.imwrite(tmp_path / "image.tif", premultiplied, extrasamples=["assocalpha"])
    assert_reads(tmp_path / "image.tif", on_white(RGB / 65535, ALPHA / 65535), atol=2e-5)


def test_a_bitmaps_padding_is_not_transparency(tmp_path):
    Image.fromarray(RGBA8 * np.uint8([1, 1, 1, 0])).save(tmp_path / "image.bmp")
    assert_reads(tmp_path / "image.bmp", RGB8 / 255)


def test_exif_orientations(tmp_path):
    exif = Image.Exif()
    for orientation in range(10):
        exif[ExifTags.Base.Orientation] = orientation
        Image.fromarray(RGB8[..., 0]).save(tmp_path / "image.jpg", exif=exif)
        with Image.open(tmp_path / "image.jpg") as image:
            upright = np.atleast_3d(ImageOps.exif_transpose(image))
        assert_reads(tmp_path / "image.jpg", upright / 255, atol=0.01)


def test_ambiguous_images(tmp_path):
    for stored, options, message in [
        (np.float32(RGB), {"photometric": "rgb"}, "at most 16 bits a channel, unsigned, got float"),
        (RGB8, {"photometric": "cielab"}, "CIELAB"),
        (RGBA8, {"photometric": "rgb", "extrasamples": ["unspecified"]}, "4 channel"),
        (RGB8[..., :2], {"photometric": "miniswhite", "extrasamples": ["unassalpha"]}, "2 channel"),
        (RGBA8 | np.uint8([255, 255, 255, 0]), {"extrasamples": ["unassalpha"]}, "blank on white"),
    ]:
        tifffile.imwrite(tmp_path / "image.tif", stored, **options)
        assert_refuses(tmp_path / "image.tif", message)


def test_channels_that_the_decoder_cannot_tell_apart(tmp_path):
    Image.fromarray(RGB8).convert("CMYK").save(tmp_path / "image.jp2")
    assert_refuses(tmp_path / "image.jp2", "may be CMYK")
    # One clear ARGB4444 pixel, after a header of version 4.
    info = struct.pack("<3I2H10I", 108, 1, 1, 1, 16, 3, 4, 0, 0, 0, 0, 0xF00, 0xF0, 0xF, 0xF000)
    start = b"BM" + struct.pack("<3I", 126, 0, 122)
    (tmp_path / "image.bmp").write_bytes(start + info.ljust(108, b"\0") + bytes(4))
    assert_refuses(tmp_path / "image.bmp", "16-bit BMP that may be transparent")


def test_bad_files(tmp_path):
    path = tmp_path / "image.jpg"
    Image.fromarray(np.tile(RGB8, (9, 9, 1))).save(path)
    for contents, message in [
        (path.read_bytes()[:-500], "Premature end"),
        (b"", "cannot read"),
        (b"<html>", "The formats are"),
    ]:
        path.write_bytes(contents)
        assert_refuses(path, message)
    assert_refuses(tmp_path / os.fsdecode(b"caf\xe9.png"), "name is not UTF-8")


def test_a_jpeg_with_flawed_metadata(tmp_path):
    Image.fromarray(RGB8).save(tmp_path / "clean.jpg")
    flawed = (tmp_path / "clean.jpg").read_bytes().replace(b"\xff\xdb", b"\0\0\xff\xdb", 1)
    (tmp_path / "flawed.jpg").write_bytes(flawed)
    assert_reads(tmp_path / "flawed.jpg", photographs.read(tmp_path / "clean.jpg"))


def test_the_limit_is_checked_before_any_pixel_is_read(tmp_path):
    (tmp_path / "image.pgm").write_bytes(b"P5 20000 20000 255\n" + bytes(100_000))
    assert_refuses(tmp_path / "image.pgm", "400,000,000 pixels. The limit is 250,000,000")
