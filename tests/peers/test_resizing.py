"""Resizing against Pillow."""

import numpy as np
import pytest
from PIL import Image
from rendering import BICUBIC, BILINEAR, array, assert_same, distance, encode, noise, resized

from image_files import write_png

each_filter = pytest.mark.parametrize("interpolation", [BILINEAR, BICUBIC], ids=lambda f: f.name)


RESIZES = [
    ((200, 150), None, (64, 64)),
    ((200, 150), (10.5, 20.25, 180, 140.75), (131, 77)),
    ((200, 150), (50, 60, 70, 75), (224, 224)),
    ((200, 150), (0.5, 0, 100.5, 150), (100, 150)),
    ((900, 700), None, (7, 5)),
    ((1, 1), None, (40, 9)),
    ((2, 90), None, (33, 1)),
]


@each_filter
@pytest.mark.parametrize(("source", "box", "size"), RESIZES)
def test_resizing(renderer, source, box, size, interpolation):
    pixels = noise(*source)
    result = renderer.render(pixels, box, size, interpolation)
    error = distance(result, resized(Image.fromarray(pixels), size, interpolation, box))
    # A level's difference in the first pass can grow in the second, whose cubic has a gain over 1.
    assert error.max() <= (2 if interpolation == BICUBIC else 1)
    assert error.mean() < 0.05
    assert_same(renderer.render(write_png(pixels), box, size, interpolation), result)


@each_filter
@pytest.mark.parametrize(("source", "box", "size"), RESIZES)
def test_resizing_16_bits(renderer, source, box, size, interpolation):
    # Clear of the ends of the range, since Pillow's floats are not clamped.
    pixels = noise(*source, channels=1, bits=16) // 2 + 2**14
    floats = Image.fromarray(pixels[..., 0].astype(np.float32))
    expected = np.rint(array(floats.resize(size, interpolation, box)))
    assert distance(renderer.render(pixels, box, size, interpolation), expected).max() <= 8


@each_filter
@pytest.mark.parametrize("bits", [8, 16])
def test_vector_and_plain_code_agree(renderer, bits, interpolation):
    """Grey rows of under 32 pixels take plain code in both passes, and RGB ones do not."""
    pixels = (noise(70, 50, bits=bits) & 1) * (2**bits - 1)
    for box in (0, 0, 70, 50), (30, 20, 41, 33):
        planes = [renderer.render(pixels[..., [c]], box, (31, 23), interpolation) for c in range(3)]
        assert_same(renderer.render(pixels, box, (31, 23), interpolation), np.dstack(planes))


@each_filter
def test_white_stays_white(renderer, interpolation):
    white = np.full((30, 5000, 1), 65535, np.uint16)
    assert (renderer.render(white, None, (3, 77), interpolation) == 65535).all()


@pytest.mark.parametrize("orientation", [1, 6])
def test_padding_is_zero(renderer, orientation):
    file = encode(noise(60, 40), orientation=orientation)
    expected = np.zeros((50, 64, 3), np.uint8)
    expected[7:37, 5:50] = renderer.render(file, size=(45, 30))
    assert_same(renderer.render(file, size=(64, 50), into=(5, 7, 50, 37)), expected)


@pytest.mark.parametrize("interpolation", [BILINEAR, BICUBIC])
def test_16_bit_grey_is_resized_as_each_channel_of_colour(renderer, interpolation):
    """The one has vector code, and the other has none."""
    grey = noise(67, 23, 1, bits=16)
    grey[:, 30:33], grey[:, 33:36] = 0, 65535
    for size in (5, 23), (40, 9), (150, 30):
        colour = renderer.render(grey.repeat(3, 2), None, size, interpolation)
        assert_same(renderer.render(grey, None, size, interpolation), colour[..., :1])
