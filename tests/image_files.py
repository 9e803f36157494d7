"""Image files that no codec's library writes, so they are the same with any version of one, and can
be of kinds that Pillow does not offer."""

import struct
import zlib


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


def jpeg_segment(marker, contents):
    return struct.pack(">BBH", 0xFF, marker, 2 + len(contents)) + contents


def coded_number(value):
    """Its length in bits as a Huffman code, which our tables make a plain byte; then those bits."""
    length = abs(value).bit_length()
    bits = value if value > 0 else value + 2**length - 1
    return f"{length:08b}" + (f"{bits:0{length}b}" if length else "")


def coded_block(random, dc_change):
    """Coefficients that shrink with their frequency, and are cut off at a random one."""
    count = random.randint(0, 63)
    ac = [random.choice([-1, 1]) * random.randint(1, 1 + 40 // (2 + i)) for i in range(count)]
    end_of_block = [0] * (count < 63)
    return "".join(map(coded_number, [dc_change, *ac, *end_of_block]))


def drawn_jpeg(random, width, height, sampling):
    """A baseline JPEG of random coefficients. `sampling` has each component's blocks across and
    down in a coded unit, so 4:2:0 is [(2, 2), (1, 1), (1, 1)]."""
    across = -(-width // (8 * max(h for h, _ in sampling)))
    down = -(-height // (8 * max(v for _, v in sampling)))
    dc = [0] * len(sampling)
    bits = ""
    for _ in range(across * down):
        for component, (h, v) in enumerate(sampling):
            for _ in range(h * v):
                previous, dc[component] = dc[component], random.randint(-120, 120)
                bits += coded_block(random, dc[component] - previous)
    bits += "1" * (-len(bits) % 8)
    scan = int(bits, 2).to_bytes(len(bits) // 8, "big").replace(b"\xff", b"\xff\0")

    frame = struct.pack(">BHHB", 8, height, width, len(sampling))
    frame += b"".join(bytes([i + 1, h << 4 | v, 0]) for i, (h, v) in enumerate(sampling))
    huffman = bytes([*[0] * 7, 12, *[0] * 8, *range(12)])  # twelve codes of eight bits
    components = b"".join(bytes([i + 1, 0]) for i in range(len(sampling)))
    segments = [
        jpeg_segment(0xDB, bytes([0, *[6] * 64])),  # quantisation
        jpeg_segment(0xC0, frame),
        jpeg_segment(0xC4, b"\x00" + huffman + b"\x10" + huffman),
        jpeg_segment(0xDA, bytes([len(sampling)]) + components + bytes([0, 63, 0])),
    ]
    return b"\xff\xd8" + b"".join(segments) + scan + b"\xff\xd9"
