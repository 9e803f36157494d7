"""Our decoder and resampler, through tests/images/render.c, and images to give them."""

import io

import numpy as np
from PIL import Image, ImageOps

BILINEAR, BICUBIC = Image.Resampling.BILINEAR, Image.Resampling.BICUBIC
ORIENTATION = 0x0112


class RefusalError(Exception):
    pass


class Renderer:
    """Sizes are (width, height) and boxes are (left, top, right, bottom), as in Pillow."""

    def __init__(self, process):
        self.process = process

    def ask(self, verb, data, *words):
        self.process.stdin.write(" ".join(map(str, [verb, len(data), *words])).encode() + b"\n")
        self.process.stdin.write(data)
        self.process.stdin.flush()
        status, _, rest = self.process.stdout.readline().decode().strip().partition(" ")
        if status == "refused":
            raise RefusalError(rest)
        assert status == "ok", rest
        return rest

    def measure(self, file):
        height, width = map(int, self.ask("measure", file).split())
        return width, height

    def render(
        self, source, box=None, size=None, interpolation=BILINEAR, channels=3, bits=8, into=None
    ):
        """`source` is a file's bytes or an array. `into` is a box of the output."""
        raw = isinstance(source, np.ndarray)
        if raw:
            channels, bits = source.shape[2], 8 * source.itemsize
        left, top, right, bottom = box or (
            (0, 0, *(source.shape[1::-1] if raw else self.measure(source)))
        )
        width, height = size or (right - left, bottom - top)
        x0, y0, x1, y1 = into or (0, 0, width, height)
        words = [bits, height, width, channels, int(interpolation == BICUBIC)]
        words += [top, left, bottom - top, right - left, y0, y1 - y0, x0, x1 - x0]
        if raw:
            self.ask("resample", source.tobytes(), *words, *source.shape[:2])
        else:
            self.ask("render", source, *words)
        pixels = self.process.stdout.read(height * width * channels * bits // 8)
        return np.frombuffer(pixels, f"u{bits // 8}").reshape(height, width, channels)


def array(image):
    return np.atleast_3d(np.asarray(image))


def seen(file):
    """Pillow's picture: upright, on white, as RGB."""
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def resized(image, size, interpolation, box=None):
    """Width first. Left to itself, Pillow takes the height first for some shapes."""
    left, top, right, bottom = box or (0, 0, *image.size)
    image = image.resize((size[0], image.height), interpolation, (left, 0, right, image.height))
    return array(image.resize(size, interpolation, (0, top, size[0], bottom)))


def noise(width, height, channels=3, bits=8):
    shape = (height, width, channels)
    return np.random.default_rng(shape).integers(0, 2**bits, shape, f"u{bits // 8}")


def encode(pixels, kind="JPEG", mode="RGB", orientation=None, **options):
    if orientation is not None:
        options["exif"] = Image.Exif()
        options["exif"][ORIENTATION] = orientation
    image = Image.frombytes(mode, pixels.shape[1::-1], pixels.tobytes())
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def distance(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(int) - b.astype(int))


def assert_same(a, b, note=""):
    np.testing.assert_array_equal(a, b, err_msg=str(note), strict=True)


def assert_as_pillow(renderer, file, note="", expected=None):
    expected = expected or seen(file)
    assert renderer.measure(file) == expected.size, note
    for channels, image in (3, expected), (1, expected.convert("L")):
        assert_same(renderer.render(file, channels=channels), array(image), note)
        deep = array(image).astype(np.uint16) * 257
        assert_same(renderer.render(file, channels=channels, bits=16), deep, note)


JPEG_KINDS = {
    "444": {"subsampling": 0},
    "422": {"subsampling": 1},
    "420": {"subsampling": 2},
    "progressive": {"progressive": True},
    "restarts": {"restart_marker_blocks": 3},
    "rgb": {"keep_rgb": True},
    "grey": {"mode": "L"},
    "cmyk": {"mode": "CMYK"},
    "ycck": {"mode": "CMYK", "subsampling": 2},
}


def make_jpeg(kind, width, height):
    options = JPEG_KINDS[kind]
    file = encode(noise(width, height, len(options.get("mode", "RGB"))), quality=90, **options)
    if kind == "ycck":
        transform = file.index(b"Adobe") + 11
        file = file[:transform] + b"\2" + file[transform + 1 :]
    return file
