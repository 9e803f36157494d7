"""Image files that no codec's library writes, so they are the same with any version of one, and can
be of kinds that Pillow does not offer."""

import struct
import zlib

import numpy as np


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


def write_tiff(pixels, tile=None, planar=False, order="<", **tags):
    """Deflated, in strips of five rows or in tiles. `tags` are such as tag262=[0]."""
    height, width, samples = pixels.shape
    rows, columns = tile or (5, width)
    if tile:
        pixels = np.pad(pixels, [(0, -height % rows), (0, -width % columns), (0, 0)])
    pixels = pixels.astype(pixels.dtype.newbyteorder(order))
    blocks = [
        zlib.compress(plane[top : top + rows, left : left + columns].tobytes())
        for plane in (np.moveaxis(pixels, 2, 0) if planar else [pixels])
        for top in range(0, height, rows)
        for left in range(0, width, columns)
    ]
    sizes = [len(block) for block in blocks]
    starts = [8 + sum(sizes[:i]) for i in range(len(sizes))]
    fields = {256: [width], 257: [height], 258: [8 * pixels.itemsize] * samples, 259: [8]}
    fields |= {262: [1 + (samples > 2)], 277: [samples], 284: [1 + planar]}
    if tile:
        fields |= {322: [columns], 323: [rows], 324: starts, 325: sizes}
    else:
        fields |= {273: starts, 278: [rows], 279: sizes}
    fields |= {int(name.removeprefix("tag")): values for name, values in tags.items()}

    body, entries = b"".join(blocks), b""
    for tag, values in sorted(fields.items()):
        is_long = max(values) > 65535
        packed = struct.pack(f"{order}{len(values)}{'I' if is_long else 'H'}", *values)
        if len(packed) > 4:
            packed, body = struct.pack(f"{order}I", 8 + len(body)), body + packed
        entries += struct.pack(f"{order}HHI4s", tag, 3 + is_long, len(values), packed)
    start = {"<": b"II", ">": b"MM"}[order] + struct.pack(f"{order}HI", 42, 8 + len(body))
    return start + body + struct.pack(f"{order}H", len(fields)) + entries + bytes(4)


PATIENT = "Doe^Jane"


def dicom_element(group, element, kind, value):
    value = struct.pack("<H", value) if kind == "US" else value
    value = value.encode() if isinstance(value, str) else value
    value += (b"\0" if kind in ("UI", "OW") else b" ") * (len(value) % 2)
    length = struct.pack("<xxI" if kind == "OW" else "<H", len(value))
    return struct.pack("<HH", group, element) + kind.encode() + length + value


def write_dicom(grey, photometric="MONOCHROME2", window=None):
    """12 bits of 16, uncompressed."""
    syntax = dicom_element(2, 0x10, "UI", "1.2.840.10008.1.2.1")
    fields = [(2, "US", 1), (4, "CS", photometric), (0x10, "US", len(grey))]
    fields += [(0x11, "US", len(grey[0])), (0x100, "US", 16), (0x101, "US", 12)]
    fields += [(0x102, "US", 11), (0x103, "US", 0)]
    fields += [(0x1050 + i, "DS", str(value)) for i, value in enumerate(window or [])]
    parts = [dicom_element(2, 0, "UL", struct.pack("<I", len(syntax))), syntax]
    parts += [dicom_element(0x10, 0x10, "PN", PATIENT), *(dicom_element(0x28, *f) for f in fields)]
    parts += [dicom_element(0x7FE0, 0x10, "OW", grey.astype("<u2").tobytes())]
    return bytes(128) + b"DICM" + b"".join(parts)
