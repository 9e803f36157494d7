"""TIFF and WebP against Pillow."""

import io
import itertools

import numpy as np
import pytest
from PIL import Image
from rendering import RefusalError, array, assert_as_pillow, assert_same, encode, noise

from image_files import write_tiff


def saved(image, kind="TIFF", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def noisy(mode, width=45, height=37):
    image = Image.fromarray(noise(width, height, 4))
    return image.convert("RGB").quantize(40) if mode == "P" else image.convert(mode)


def assert_crops_agree(renderer, file, bits=8):
    whole = renderer.render(file, bits=bits)
    height, width, _ = whole.shape
    random = np.random.default_rng(0)
    for _ in range(30):
        left, right = sorted(map(int, random.choice(width + 1, 2, replace=False)))
        top, bottom = sorted(map(int, random.choice(height + 1, 2, replace=False)))
        box = left, top, right, bottom
        assert_same(renderer.render(file, box, bits=bits), whole[top:bottom, left:right], box)


def test_tiff_in_each_mode_and_compression(renderer):
    lossless = ["raw", "tiff_lzw", "tiff_adobe_deflate", "packbits", "zstd"]
    kinds = [*itertools.product(["1", "L", "LA", "P", "RGB", "RGBA", "CMYK"], lossless)]
    kinds += [("1", "group4"), ("L", "jpeg"), ("RGB", "jpeg"), ("YCbCr", "jpeg")]
    for mode, compression in kinds:
        file = saved(noisy(mode), compression=compression, strip_size=500)
        assert_as_pillow(renderer, file, (mode, compression))
        assert_crops_agree(renderer, file)
    assert_as_pillow(renderer, saved(noisy("RGB"), big_tiff=True))
    assert_as_pillow(renderer, saved(noisy("RGB"), compression="tiff_lzw", tiffinfo={317: 2}))


def test_tiff_in_each_layout(renderer):
    for tile, planar, order in itertools.product([None, (16, 32)], [False, True], "<>"):
        layout = {"tile": tile, "planar": planar, "order": order}
        assert_as_pillow(renderer, write_tiff(noise(45, 37), **layout), layout)
        for channels in 1, 3:
            deep = noise(45, 37, channels, bits=16)
            file = write_tiff(deep, **layout)
            assert_same(renderer.render(file, channels=channels, bits=16), deep, layout)
            assert_crops_agree(renderer, file, bits=16)
    grey = noise(45, 37, 1, bits=16)
    assert_same(array(Image.open(io.BytesIO(write_tiff(grey)))), grey)


def test_tiff_tags_that_change_the_picture(renderer):
    grey, four = noise(40, 30, 1), noise(40, 30, 4)
    files = [write_tiff(grey, tag262=[0])]
    files += [write_tiff(four, tag338=[extra]) for extra in range(3)]
    files += [write_tiff(four[..., :3], tag274=[orientation]) for orientation in range(1, 9)]
    for bits in 2, 4:
        packed = {"tag256": [40 * 8 // bits - 1], "tag258": [bits]}
        colours = noise(2**bits, 3, 1, bits=16).ravel().tolist()
        files += [write_tiff(grey, **packed, tag262=[white]) for white in (0, 1)]
        files += [write_tiff(grey, **packed, tag262=[3], tag320=colours)]
    for i, file in enumerate(files):
        assert_as_pillow(renderer, file, i)

    twelve = write_tiff(noise(60, 30, 1), tag256=[40], tag258=[12])
    assert_same(renderer.render(twelve, channels=1, bits=16), array(Image.open(io.BytesIO(twelve))))
    # Pillow forgets to invert 16 bits.
    deep = noise(40, 30, 1, bits=16)
    assert_same(renderer.render(write_tiff(deep, tag262=[0]), channels=1, bits=16), ~deep)


def test_a_thumbnail_is_no_second_page(renderer):
    pages = {"save_all": True, "append_images": [noisy("RGB", 9, 7)]}
    assert_as_pillow(renderer, saved(noisy("RGB"), **pages))


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
@pytest.mark.parametrize("lossless", [False, True])
def test_webp(renderer, mode, lossless):
    file = saved(noisy(mode, 75, 61), "WebP", lossless=lossless)
    assert_as_pillow(renderer, file)
    assert_crops_agree(renderer, file)
    for orientation in 3, 6:
        pixels = noise(21, 14, len(mode))
        assert_as_pillow(renderer, encode(pixels, "WebP", mode, orientation, lossless=lossless))


def test_what_is_not_read_is_named(renderer):
    rgb = noisy("RGB")
    pages = {"save_all": True, "append_images": [rgb.rotate(90)]}
    for file, message in [
        (saved(noisy("F")), "holds floats.*npy"),
        (saved(noisy("I")), "holds signed integers"),
        (saved(rgb, **pages), "several pages.*tiffsplit"),
        (saved(rgb, "WebP", **pages), "WebP is an animation"),
        (write_tiff(noise(8, 8, 13), tag262=[1]), "13 bands"),
        (write_tiff(noise(8, 8, 2)), "2 bands"),
        (write_tiff(noise(8, 8), tag262=[8]), "photometric interpretation 8"),
        (write_tiff(noise(8, 8), tag259=[34712]), "compression 34712"),
        (write_tiff(noise(8, 8), tag256=[2**32 - 1], tag257=[2**16]), "past the limit"),
        (write_tiff(noise(8, 8), (16, 16), tag322=[2**15], tag323=[2**15]), "past the limit"),
    ]:
        with pytest.raises(RefusalError, match=message):
            renderer.render(file, (0, 0, 1, 1))


def test_a_cut_off_file_is_damaged_whatever_the_crop(renderer):
    rgb = noisy("RGB", 64, 96)
    files = [saved(rgb, "WebP"), saved(rgb, "WebP", lossless=True), saved(rgb)]
    for file in [*files, saved(rgb, compression="tiff_lzw")]:
        for length in range(20, len(file) - 20, 211):
            with pytest.raises(RefusalError, match=r"damaged .*; replace or remove"):
                renderer.render(file[:length], (0, 0, 4, 4))
