"""Decoding against Pillow."""

import io
import itertools
import os
import struct
from pathlib import Path
from random import Random

import numpy as np
import pytest
from PIL import Image
from rendering import (
    BICUBIC,
    BILINEAR,
    JPEG_KINDS,
    ORIENTATION,
    array,
    assert_as_pillow,
    assert_same,
    distance,
    encode,
    make_jpeg,
    noise,
    resized,
    seen,
)

from image_files import chunk, drawn_jpeg, write_png

each_orientation = pytest.mark.parametrize("orientation", range(1, 9))
each_jpeg_kind = pytest.mark.parametrize("kind", JPEG_KINDS)


def public_files(pattern):
    if "LOCKSTEP_TEST_DATA" not in os.environ:
        pytest.skip("LOCKSTEP_TEST_DATA is not set")
    paths = sorted(Path(os.environ["LOCKSTEP_TEST_DATA"]).glob(pattern))
    assert paths
    return paths


def on_white(pixels):
    """Of 16-bit pixels with alpha."""
    colour, alpha = pixels[..., :-1].astype(float), pixels[..., -1:] / 65535
    return np.rint(colour * alpha + 65535 * (1 - alpha)).astype(np.uint16)


def whole_boxes(width, height, count):
    random = np.random.default_rng(0)
    yield from [(0, 0, 1, 1), (width - 1, height - 1, width, height), (0, 1, width, height)]
    for _ in range(count):
        left, right = sorted(map(int, random.choice(width + 1, 2, replace=False)))
        top, bottom = sorted(map(int, random.choice(height + 1, 2, replace=False)))
        yield left, top, right, bottom


def png_depth(file):
    return file[24]


def pillow_samples(file, raw_mode):
    """One byte of each sample of a 16-bit PNG, by way of another of Pillow's unpackers."""
    image = Image.open(io.BytesIO(file))
    image.tile = [tile._replace(args=raw_mode) for tile in image.tile]
    return array(image).astype(np.uint16)


def deep_picture(file):
    """Pillow keeps only the high bytes of 16-bit colour, but can be made to give the low ones."""
    image = Image.open(io.BytesIO(file))
    if image.mode == "I;16":
        pixels = array(image)
    elif image.tile[0].args == "LA;16B":
        both = pillow_samples(file, "RGBA")
        pixels = both[..., ::2] << 8 | both[..., 1::2]
    else:
        pixels = array(image).astype(np.uint16) << 8 | pillow_samples(file, f"{image.mode};16L")
    if "transparency" in image.info:
        clear = (pixels == image.info["transparency"]).all(axis=2, keepdims=True)
        pixels = np.where(clear, np.uint16(65535), pixels)
    pixels = on_white(pixels) if pixels.shape[2] % 2 == 0 else pixels
    return np.broadcast_to(pixels, (*pixels.shape[:2], 3))


def test_pngsuite(renderer):
    for path in public_files("pngsuite/*.png"):
        file = path.read_bytes()
        if png_depth(file) == 16:
            expected = deep_picture(file)
            assert_same(renderer.render(file, bits=16), expected, path)
            assert_same(renderer.render(file), (expected >> 8).astype(np.uint8), path)
        else:
            assert_as_pillow(renderer, file, path)


def test_photos(renderer):
    for path in public_files("jpeg/*.jpg") + public_files("flowers/daisy/*.jpg"):
        file = path.read_bytes()
        assert_same(renderer.render(file), array(seen(file)), path)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_16_bits_keep_their_depth(renderer, channels):
    pixels = noise(37, 29, channels, bits=16)
    expected = on_white(pixels) if channels % 2 == 0 else pixels
    file = write_png(pixels)
    assert_same(renderer.render(file, channels=expected.shape[2], bits=16), expected)
    if channels > 2:
        luma = (expected.astype(int) @ [[19595], [38470], [7471]] + 32768) >> 16
        assert_same(renderer.render(file, channels=1, bits=16), luma.astype(np.uint16))


def test_every_value_under_every_alpha(renderer):
    pixels = np.dstack(np.meshgrid(*[np.arange(256, dtype=np.uint8)] * 2))
    assert_as_pillow(renderer, write_png(pixels))


@each_jpeg_kind
def test_kinds_of_jpeg(renderer, kind):
    for size in (1, 1), (1, 19), (19, 1), (3, 5), (16, 16), (67, 45):
        assert_as_pillow(renderer, make_jpeg(kind, *size), size)


@each_jpeg_kind
def test_partial_decoding_equals_cropping(renderer, kind):
    file = make_jpeg(kind, 99, 83)
    whole = seen(file)
    slivers = [(i, i % 83, i + 1, i % 83 + 1) for i in range(99)]
    for box in [*slivers, *whole_boxes(99, 83, 100)]:
        assert_same(renderer.render(file, box), array(whole.crop(box)), box)


def assert_as_pillows_draft(renderer, file, reduction, note=""):
    """For a file whose sides the reduction takes to 40 by 36."""
    draft = Image.open(io.BytesIO(file))
    draft.draft(None, (39, 35))
    assert draft.size == (40, 36)
    for box in whole_boxes(39, 35, 40):
        part = draft.convert("RGB").crop(box)
        ours = renderer.render(file, [reduction * edge for edge in box], part.size)
        assert_same(ours, array(part), note)


@each_jpeg_kind
@pytest.mark.parametrize("reduction", [2, 4, 8])
def test_scaled_decoding_equals_pillows_draft(renderer, kind, reduction):
    file = make_jpeg(kind, 40 * reduction - 1, 36 * reduction - 1)
    assert_as_pillows_draft(renderer, file, reduction)


@pytest.mark.parametrize("renderer", [None, "JSIMD_FORCESSE2", "JSIMD_FORCENONE"], indirect=True)
@pytest.mark.parametrize("reduction", [1, 2, 4, 8])
def test_every_subsampling_with_each_of_libjpegs_instruction_sets(renderer, reduction):
    lumas = [(h, v) for h in range(1, 5) for v in range(1, 5) if h * v <= 8]
    samplings = [[luma, (1, 1), (1, 1)] for luma in lumas]
    samplings += [[(2, 2), (2, 1), (1, 2)], [(4, 1), (2, 1), (1, 1)], [(1, 1), (2, 2), (1, 1)]]
    for sampling in samplings:
        size = 40 * reduction - (reduction > 1), 36 * reduction - (reduction > 1)
        file = drawn_jpeg(Random(0), *size, sampling)
        assert_as_pillows_draft(renderer, file, reduction, sampling)


@pytest.mark.parametrize("side", [447, 448, 672, 896, 1190])
def test_how_far_scaled_decoding_moves_a_photo(renderer, side):
    file = public_files("jpeg/Landscape_1.jpg")[0].read_bytes()
    box = (301, 5, 301 + side, 5 + side)
    expected = resized(seen(file), (224, 224), BILINEAR, box)
    error = distance(renderer.render(file, box, (224, 224)), expected)
    print(f"{side}: mean {error.mean():.2f}, 99% {np.percentile(error, 99)}, most {error.max()}")
    assert error.mean() < (0.05 if side < 448 else 3)


def test_scale_is_never_below_the_outputs(renderer):
    file = make_jpeg("444", 128, 128)
    for size in (65, 16), (16, 65):
        expected = array(seen(file).resize(size, BILINEAR))
        assert distance(renderer.render(file, size=size), expected).max() <= 1


@each_orientation
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_crops_of_each_orientation(renderer, kind, orientation):
    file = encode(noise(75, 53), kind, orientation=orientation)
    assert_as_pillow(renderer, file)
    whole = seen(file)
    for box in whole_boxes(*whole.size, 30):
        assert_same(renderer.render(file, box), array(whole.crop(box)), box)
    box = (3.25, 7.5, 50.75, 44)
    for size, interpolation in itertools.product([(31, 40), (90, 25)], [BILINEAR, BICUBIC]):
        expected = resized(whole, size, interpolation, box)
        assert distance(renderer.render(file, box, size, interpolation), expected).max() <= 2


@each_orientation
def test_scaled_decoding_keeps_its_place(renderer, orientation):
    """On a slope of one level a pixel, with sides that the reduction does not divide."""
    x, y = np.meshgrid(np.arange(251, dtype=np.uint8), np.arange(243, dtype=np.uint8))
    file = encode(np.dstack([x, y, x]), orientation=orientation, quality=100, keep_rgb=True)
    box = (21, 30, 221, 215)
    expected = array(seen(file).resize((20, 20), BILINEAR, box))
    assert distance(renderer.render(file, box, (20, 20)), expected).max() <= 1


def test_crops_of_an_interlaced_png(renderer):
    file = public_files("pngsuite/basi6a08.png")[0].read_bytes()
    for box in whole_boxes(32, 32, 30):
        assert_same(renderer.render(file, box), array(seen(file).crop(box)), box)


def test_exif_after_the_pixels_of_a_png(renderer):
    exif = b"II*\0" + struct.pack("<IHHHIII", 8, 1, ORIENTATION, 3, 1, 6, 0)
    pixels = noise(9, 5)
    assert_same(
        renderer.render(write_png(pixels, after=chunk(b"eXIf", exif))), np.rot90(pixels, -1)
    )


def test_senseless_exif_is_ignored(renderer):
    pixels = noise(9, 5)
    for file in encode(pixels, "PNG", orientation=9), write_png(pixels, chunk(b"eXIf", b"MM\0*9")):
        assert_same(renderer.render(file), pixels)
