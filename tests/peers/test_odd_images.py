"""Files that are damaged, odd, too large or of other formats."""

import struct

import numpy as np
import pytest
from rendering import (
    JPEG_KINDS,
    RefusalError,
    array,
    assert_as_pillow,
    assert_same,
    encode,
    make_jpeg,
    noise,
    seen,
)

from image_files import chunk, write_png


def segment(marker, contents):
    return struct.pack(">BBH", 0xFF, marker, len(contents) + 2) + contents


@pytest.mark.parametrize("kind", ["420", "progressive", "restarts", "png"])
def test_a_cut_off_file_is_damaged_whatever_the_crop(renderer, kind):
    if kind == "png":
        file = write_png(noise(64, 96))
    else:
        # A thumbnail has an end marker of its own.
        file = make_jpeg(kind, 64, 96)
        file = file[:2] + segment(0xE1, make_jpeg("420", 1, 1)) + file[2:]
    for length in [*range(4, len(file), 61), len(file) - 2, len(file) - 1]:
        with pytest.raises(RefusalError, match=r"damaged .*cut off; replace or remove"):
            renderer.render(file[:length], (0, 0, 4, 4))
    assert_as_pillow(renderer, file)


def test_corrupt_files_are_damaged(renderer):
    jpeg, restarts = make_jpeg("420", 64, 96), make_jpeg("restarts", 64, 96)
    png = write_png(noise(64, 96))
    assert_as_pillow(renderer, jpeg)
    for file, cause in [
        (jpeg[:2000] + b"\xff\xd9", "premature end"),
        (jpeg[:2000] + jpeg[4000:], "Corrupt JPEG data"),
        (restarts.replace(b"\xff\xd2", b"\xff\xd5", 1), "instead of RST"),
        (jpeg.replace(b"\xff\xdb", b"\xff\xfe"), "table 0x00 was not defined"),
        (png[:900] + bytes([png[900] ^ 1]) + png[901:], "IDAT"),
        (write_png(noise(8, 8), claimed_size=(8, 9)), "Not enough image data"),
        (png[:29] + bytes(4) + png[33:], "IHDR: CRC"),
    ]:
        with pytest.raises(RefusalError, match=f"damaged .*{cause}"):
            renderer.render(file)


@pytest.mark.parametrize("kind", ["420", "progressive", "cmyk"])
def test_changed_bytes_give_pixels_or_a_refusal(renderer, kind):
    """A crash, other failure or printed warning fails this, as does a sanitizer's finding."""
    random = np.random.default_rng(0)
    original = encode(noise(40, 30, 4 if kind == "cmyk" else 3), orientation=6, **JPEG_KINDS[kind])
    refused = 0
    for _ in range(400):
        file = bytearray(original)
        file[random.integers(min(len(file), 800))] = random.integers(256)
        try:
            renderer.render(file, size=(11, 13))
        except RefusalError:
            refused += 1
    assert 0 < refused < 400


def test_harmless_oddities(renderer):
    pixels = noise(40, 30)
    jpeg = encode(pixels)
    tables = jpeg.index(b"\xff\xdb")
    for file in [
        jpeg + b"trailing \xff\xd8 data",
        jpeg[:tables] + b"stray" + jpeg[tables:],
        jpeg[:-2] + bytes(40) + b"\xff\xff\xd9",
        jpeg.replace(b"JFIF\0\1", b"JFIF\0\3"),
        jpeg[:tables] + segment(0xE2, b"ICC_PROFILE\0\7\1nonsense") + jpeg[tables:],
    ]:
        assert_same(renderer.render(file), array(seen(jpeg)))
    for file in [
        write_png(pixels) + b"trailing data",
        write_png(pixels, chunk(b"iCCP", b"name\0\0nonsense")),
        write_png(pixels, chunk(b"gAMA", struct.pack(">I", 20000))),
        write_png(pixels, chunk(b"tEXt", b"key\0" + bytes(9_000_000))),
    ]:
        assert_same(renderer.render(file), pixels)


def test_other_formats_are_named(renderer):
    for kind in "GIF", "BMP":
        with pytest.raises(RefusalError, match=f"{kind} format; convert it to JPEG or PNG"):
            renderer.measure(encode(noise(8, 8), kind))
    for file, message in [
        (b"\0\0\0\x18ftypheic\0\0\0\0", "HEIC format; convert"),
        (b"\0\0\0\x18ftypavif\0\0\0\0", "AVIF format; convert"),
        (b"\n<!DOCTYPE html><title>404</title>", "HTML.*download it again"),
        (b"", "empty; replace or remove"),
        (b"\xff", "not JPEG, PNG, TIFF, WebP or DICOM"),
    ]:
        with pytest.raises(RefusalError, match=message):
            renderer.measure(file)


def with_frame(file, bits, width, height):
    at = file.index(b"\xff\xc0") + 4
    return file[:at] + struct.pack(">BHH", bits, height, width) + file[at + 5 :]


def test_limits(renderer):
    pixels = noise(8, 8)
    jpeg = encode(pixels)
    assert renderer.measure(with_frame(jpeg, 8, 16384, 16384)) == (16384, 16384)
    for file in [
        with_frame(jpeg, 8, 16385, 16384),
        write_png(pixels, claimed_size=(16385, 16384)),
        write_png(pixels, claimed_size=(2**31 - 1, 2**31 - 1)),
    ]:
        with pytest.raises(RefusalError, match="past the limit of 268435456 pixels"):
            renderer.render(file, (0, 0, 1, 1))
    with pytest.raises(RefusalError, match="precision 12; convert it"):
        renderer.render(with_frame(jpeg, 12, 8, 8))

    progressive = encode(pixels, progressive=True)
    last_scan = progressive[progressive.rindex(b"\xff\xda") : -2]
    with pytest.raises(RefusalError, match="more than 100 scans"):
        renderer.render(progressive[:-2] + last_scan * 100 + b"\xff\xd9")
