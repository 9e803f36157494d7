"""Decoding and resizing against Pillow, through tests/images/render.c."""

import io
import itertools
import os
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from harness import BUILD

BILINEAR, BICUBIC = Image.Resampling.BILINEAR, Image.Resampling.BICUBIC
ORIENTATION = 0x0112
each_filter = pytest.mark.parametrize("interpolation", [BILINEAR, BICUBIC], ids=lambda f: f.name)
each_orientation = pytest.mark.parametrize("orientation", range(1, 9))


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


@pytest.fixture
def ours(tmp_path):
    log = tmp_path / "stderr"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        log.open("wb") as stderr,
        subprocess.Popen([BUILD / "tests/render_image"], stderr=stderr, **pipes) as process,
    ):
        yield Renderer(process)
    assert log.read_text() == ""
    assert process.returncode == 0


def public_files(pattern):
    if "LOCKSTEP_TEST_DATA" not in os.environ:
        pytest.skip("LOCKSTEP_TEST_DATA is not set")
    paths = sorted(Path(os.environ["LOCKSTEP_TEST_DATA"]).glob(pattern))
    assert paths
    return paths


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


def chunk(kind, contents=b""):
    checksum = struct.pack(">I", zlib.crc32(kind + contents))
    return struct.pack(">I", len(contents)) + kind + contents + checksum


def write_png(pixels, before=b"", after=b"", claimed_size=None):
    """Unlike Pillow, writes 16-bit colour. `before` and `after` are chunks around the pixels."""
    height, width, channels = pixels.shape
    colour = {1: 0, 2: 4, 3: 2, 4: 6}[channels]
    header = struct.pack(
        ">IIBBxxx", *(claimed_size or (width, height)), 8 * pixels.itemsize, colour
    )
    rows = b"".join(b"\0" + row.tobytes() for row in pixels.astype(f">u{pixels.itemsize}"))
    body = before + chunk(b"IDAT", zlib.compress(rows)) + after
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + body + chunk(b"IEND")


def on_white(pixels):
    """Of 16-bit pixels with alpha."""
    colour, alpha = pixels[..., :-1].astype(float), pixels[..., -1:] / 65535
    return np.rint(colour * alpha + 65535 * (1 - alpha)).astype(np.uint16)


def distance(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(int) - b.astype(int))


def assert_same(a, b, note=""):
    np.testing.assert_array_equal(a, b, err_msg=str(note), strict=True)


def assert_as_pillow(ours, file, note="", expected=None):
    expected = expected or seen(file)
    assert ours.measure(file) == expected.size, note
    for channels, image in (3, expected), (1, expected.convert("L")):
        assert_same(ours.render(file, channels=channels), array(image), note)
        deep = array(image).astype(np.uint16) * 257
        assert_same(ours.render(file, channels=channels, bits=16), deep, note)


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


def test_pngsuite(ours):
    for path in public_files("pngsuite/*.png"):
        file = path.read_bytes()
        if png_depth(file) == 16:
            expected = deep_picture(file)
            assert_same(ours.render(file, bits=16), expected, path)
            assert_same(ours.render(file), (expected >> 8).astype(np.uint8), path)
        else:
            assert_as_pillow(ours, file, path)


def test_photos(ours):
    for path in public_files("jpeg/*.jpg") + public_files("flowers/daisy/*.jpg"):
        file = path.read_bytes()
        assert_same(ours.render(file), array(seen(file)), path)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_16_bits_keep_their_depth(ours, channels):
    pixels = noise(37, 29, channels, bits=16)
    expected = on_white(pixels) if channels % 2 == 0 else pixels
    file = write_png(pixels)
    assert_same(ours.render(file, channels=expected.shape[2], bits=16), expected)
    if channels > 2:
        luma = (expected.astype(int) @ [[19595], [38470], [7471]] + 32768) >> 16
        assert_same(ours.render(file, channels=1, bits=16), luma.astype(np.uint16))


def test_every_value_under_every_alpha(ours):
    pixels = np.dstack(np.meshgrid(*[np.arange(256, dtype=np.uint8)] * 2))
    assert_as_pillow(ours, write_png(pixels))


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
each_jpeg_kind = pytest.mark.parametrize("kind", JPEG_KINDS)


def make_jpeg(kind, width, height):
    options = JPEG_KINDS[kind]
    file = encode(noise(width, height, len(options.get("mode", "RGB"))), quality=90, **options)
    if kind == "ycck":
        transform = file.index(b"Adobe") + 11
        file = file[:transform] + b"\2" + file[transform + 1 :]
    return file


@each_jpeg_kind
def test_kinds_of_jpeg(ours, kind):
    for size in (1, 1), (1, 19), (19, 1), (3, 5), (16, 16), (67, 45):
        assert_as_pillow(ours, make_jpeg(kind, *size), size)


@each_jpeg_kind
def test_partial_decoding_equals_cropping(ours, kind):
    file = make_jpeg(kind, 99, 83)
    whole = seen(file)
    slivers = [(i, i % 83, i + 1, i % 83 + 1) for i in range(99)]
    for box in [*slivers, *whole_boxes(99, 83, 100)]:
        assert_same(ours.render(file, box), array(whole.crop(box)), box)


@each_jpeg_kind
@pytest.mark.parametrize("reduction", [2, 4, 8])
def test_scaled_decoding_equals_pillows_draft(ours, kind, reduction):
    file = make_jpeg(kind, 40 * reduction - 1, 36 * reduction - 1)
    draft = Image.open(io.BytesIO(file))
    draft.draft(None, (39, 35))
    assert draft.size == (40, 36)
    for box in whole_boxes(39, 35, 40):
        part = draft.convert("RGB").crop(box)
        assert_same(ours.render(file, [reduction * edge for edge in box], part.size), array(part))


@pytest.mark.parametrize("side", [447, 448, 672, 896, 1190])
def test_how_far_scaled_decoding_moves_a_photo(ours, side):
    file = public_files("jpeg/Landscape_1.jpg")[0].read_bytes()
    box = (301, 5, 301 + side, 5 + side)
    expected = resized(seen(file), (224, 224), BILINEAR, box)
    error = distance(ours.render(file, box, (224, 224)), expected)
    print(f"{side}: mean {error.mean():.2f}, 99% {np.percentile(error, 99)}, most {error.max()}")
    assert error.mean() < (0.05 if side < 448 else 3)


def test_scale_is_never_below_the_outputs(ours):
    file = make_jpeg("444", 128, 128)
    for size in (65, 16), (16, 65):
        expected = array(seen(file).resize(size, BILINEAR))
        assert distance(ours.render(file, size=size), expected).max() <= 1


@each_orientation
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_crops_of_each_orientation(ours, kind, orientation):
    file = encode(noise(75, 53), kind, orientation=orientation)
    assert_as_pillow(ours, file)
    whole = seen(file)
    for box in whole_boxes(*whole.size, 30):
        assert_same(ours.render(file, box), array(whole.crop(box)), box)
    box = (3.25, 7.5, 50.75, 44)
    for size, interpolation in itertools.product([(31, 40), (90, 25)], [BILINEAR, BICUBIC]):
        expected = resized(whole, size, interpolation, box)
        assert distance(ours.render(file, box, size, interpolation), expected).max() <= 2


@each_orientation
def test_scaled_decoding_keeps_its_place(ours, orientation):
    """On a slope of one level a pixel, with sides that the reduction does not divide."""
    x, y = np.meshgrid(np.arange(251, dtype=np.uint8), np.arange(243, dtype=np.uint8))
    file = encode(np.dstack([x, y, x]), orientation=orientation, quality=100, keep_rgb=True)
    box = (21, 30, 221, 215)
    expected = array(seen(file).resize((20, 20), BILINEAR, box))
    assert distance(ours.render(file, box, (20, 20)), expected).max() <= 1


def test_crops_of_an_interlaced_png(ours):
    file = public_files("pngsuite/basi6a08.png")[0].read_bytes()
    for box in whole_boxes(32, 32, 30):
        assert_same(ours.render(file, box), array(seen(file).crop(box)), box)


def test_exif_after_the_pixels_of_a_png(ours):
    exif = b"II*\0" + struct.pack("<IHHHIII", 8, 1, ORIENTATION, 3, 1, 6, 0)
    pixels = noise(9, 5)
    assert_same(ours.render(write_png(pixels, after=chunk(b"eXIf", exif))), np.rot90(pixels, -1))


def test_senseless_exif_is_ignored(ours):
    pixels = noise(9, 5)
    for file in encode(pixels, "PNG", orientation=9), write_png(pixels, chunk(b"eXIf", b"MM\0*9")):
        assert_same(ours.render(file), pixels)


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
def test_resizing(ours, source, box, size, interpolation):
    pixels = noise(*source)
    result = ours.render(pixels, box, size, interpolation)
    error = distance(result, resized(Image.fromarray(pixels), size, interpolation, box))
    # A level's difference in the first pass can grow in the second, whose cubic has a gain over 1.
    assert error.max() <= (2 if interpolation == BICUBIC else 1)
    assert error.mean() < 0.05
    assert_same(ours.render(write_png(pixels), box, size, interpolation), result)


@each_filter
@pytest.mark.parametrize(("source", "box", "size"), RESIZES)
def test_resizing_16_bits(ours, source, box, size, interpolation):
    # Clear of the ends of the range, since Pillow's floats are not clamped.
    pixels = noise(*source, channels=1, bits=16) // 2 + 2**14
    floats = Image.fromarray(pixels[..., 0].astype(np.float32))
    expected = np.rint(array(floats.resize(size, interpolation, box)))
    assert distance(ours.render(pixels, box, size, interpolation), expected).max() <= 8


@each_filter
@pytest.mark.parametrize("bits", [8, 16])
def test_vector_and_plain_code_agree(ours, bits, interpolation):
    """Grey rows of under 32 pixels take plain code in both passes, and RGB ones do not."""
    pixels = (noise(70, 50, bits=bits) & 1) * (2**bits - 1)
    for box in (0, 0, 70, 50), (30, 20, 41, 33):
        planes = [ours.render(pixels[..., [c]], box, (31, 23), interpolation) for c in range(3)]
        assert_same(ours.render(pixels, box, (31, 23), interpolation), np.dstack(planes))


@each_filter
def test_white_stays_white(ours, interpolation):
    white = np.full((30, 5000, 1), 65535, np.uint16)
    assert (ours.render(white, None, (3, 77), interpolation) == 65535).all()


@pytest.mark.parametrize("orientation", [1, 6])
def test_padding_is_zero(ours, orientation):
    file = encode(noise(60, 40), orientation=orientation)
    expected = np.zeros((50, 64, 3), np.uint8)
    expected[7:37, 5:50] = ours.render(file, size=(45, 30))
    assert_same(ours.render(file, size=(64, 50), into=(5, 7, 50, 37)), expected)


def segment(marker, contents):
    return struct.pack(">BBH", 0xFF, marker, len(contents) + 2) + contents


@pytest.mark.parametrize("kind", ["420", "progressive", "restarts", "png"])
def test_a_cut_off_file_is_damaged_whatever_the_crop(ours, kind):
    if kind == "png":
        file = write_png(noise(64, 96))
    else:
        # A thumbnail has an end marker of its own.
        file = make_jpeg(kind, 64, 96)
        file = file[:2] + segment(0xE1, make_jpeg("420", 1, 1)) + file[2:]
    for length in [*range(4, len(file), 61), len(file) - 2, len(file) - 1]:
        with pytest.raises(RefusalError, match=r"damaged .*cut off; replace or remove"):
            ours.render(file[:length], (0, 0, 4, 4))
    assert_as_pillow(ours, file)


def test_corrupt_files_are_damaged(ours):
    jpeg, restarts = make_jpeg("420", 64, 96), make_jpeg("restarts", 64, 96)
    png = write_png(noise(64, 96))
    assert_as_pillow(ours, jpeg)
    for file, cause in [
        (jpeg[:2000] + b"\xff\xd9", "premature end"),
        (jpeg[:2000] + jpeg[4000:], "Corrupt JPEG data"),
        (restarts.replace(b"\xff\xd2", b"\xff\xd5", 1), "instead of RST"),
        (jpeg.replace(b"\xff\xdb", b"\xff\xfe"), "table 0x00 was not defined"),
        (png[:900] + bytes([png[900] ^ 1]) + png[901:], "IDAT"),
        (write_png(noise(8, 8), claimed_size=(8, 9)), "Not enough image data"),
        (write_png(noise(8, 8), chunk(b"tRNS", bytes(6))[:-4] + bytes(4)), "CRC"),
    ]:
        with pytest.raises(RefusalError, match=f"damaged .*{cause}"):
            ours.render(file)


@pytest.mark.parametrize("kind", ["420", "progressive", "cmyk"])
def test_changed_bytes_give_pixels_or_a_refusal(ours, kind):
    """A crash, other failure or printed warning fails this, as does a sanitizer's finding."""
    random = np.random.default_rng(0)
    original = encode(noise(40, 30, 4 if kind == "cmyk" else 3), orientation=6, **JPEG_KINDS[kind])
    refused = 0
    for _ in range(400):
        file = bytearray(original)
        file[random.integers(min(len(file), 800))] = random.integers(256)
        try:
            ours.render(file, size=(11, 13))
        except RefusalError:
            refused += 1
    assert 0 < refused < 400


def test_harmless_oddities(ours):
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
        assert_same(ours.render(file), array(seen(jpeg)))
    for file in [
        write_png(pixels) + b"trailing data",
        write_png(pixels, chunk(b"iCCP", b"name\0\0nonsense")),
        write_png(pixels, chunk(b"gAMA", struct.pack(">I", 20000))),
        write_png(pixels, chunk(b"tEXt", b"key\0" + bytes(9_000_000))),
    ]:
        assert_same(ours.render(file), pixels)


def test_other_formats_are_named(ours):
    for kind in "WebP", "GIF", "TIFF", "BMP":
        with pytest.raises(RefusalError, match=f"{kind} format; convert it to JPEG or PNG"):
            ours.measure(encode(noise(8, 8), kind))
    for file, message in [
        (b"\0\0\0\x18ftypheic\0\0\0\0", "HEIC format; convert"),
        (b"\0\0\0\x18ftypavif\0\0\0\0", "AVIF format; convert"),
        (bytes(128) + b"DICM", "DICOM format; convert"),
        (b"\n<!DOCTYPE html><title>404</title>", "HTML.*download it again"),
        (b"", "empty; replace or remove"),
        (b"\xff", "neither JPEG nor PNG"),
    ]:
        with pytest.raises(RefusalError, match=message):
            ours.measure(file)


def with_frame(file, bits, width, height):
    at = file.index(b"\xff\xc0") + 4
    return file[:at] + struct.pack(">BHH", bits, height, width) + file[at + 5 :]


def test_limits(ours):
    pixels = noise(8, 8)
    jpeg = encode(pixels)
    assert ours.measure(with_frame(jpeg, 8, 16384, 16384)) == (16384, 16384)
    for file in [
        with_frame(jpeg, 8, 16385, 16384),
        write_png(pixels, claimed_size=(16385, 16384)),
        write_png(pixels, claimed_size=(2**31 - 1, 2**31 - 1)),
    ]:
        with pytest.raises(RefusalError, match="past the limit of 268435456 pixels"):
            ours.render(file, (0, 0, 1, 1))
    with pytest.raises(RefusalError, match="precision 12; convert it"):
        ours.render(with_frame(jpeg, 12, 8, 8))

    progressive = encode(pixels, progressive=True)
    last_scan = progressive[progressive.rindex(b"\xff\xda") : -2]
    with pytest.raises(RefusalError, match="more than 100 scans"):
        ours.render(progressive[:-2] + last_scan * 100 + b"\xff\xd9")
