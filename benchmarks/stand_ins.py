"""Random data in the formats and shapes of the data sets that the shipped recipes read.

Each writer fills a new folder, and returns the recipe's overrides that point there.
"""

import gzip
import io
import math
import os
import random
import string
import struct
from pathlib import Path

DISTINCT_PHOTOS = 64
PHOTO_SIZE = (500, 375)  # the commonest in ImageNet
# So few that the tokenizer learns each as one token, and PyTorch's side can count words.
DISTINCT_WORDS = 2000
MEDIAN_WORDS = 24  # in a line


def write_idx(path: Path, shape: tuple[int, ...], values: bytes) -> None:
    header = struct.pack(f">4B{len(shape)}I", 0, 0, 8, len(shape), *shape)
    path.write_bytes(gzip.compress(header + values, compresslevel=0))


def fashion_mnist(folder: Path, samples: int) -> list[str]:
    rng = random.Random(0)
    images, labels = folder / "images.gz", folder / "labels.gz"
    write_idx(images, (samples, 28, 28), rng.randbytes(samples * 28 * 28))
    write_idx(labels, (samples,), bytes(index % 10 for index in range(samples)))
    return [f"data.train.images={images}", f"data.train.labels={labels}"]


def cifar10(folder: Path, samples: int) -> list[str]:
    rng, path = random.Random(0), folder / "train.bin"
    with path.open("wb") as file:
        for index in range(samples):
            file.write(bytes([index % 10]) + rng.randbytes(3 * 32 * 32))
    return [f"data.train={path}"]


def jpeg(rng: random.Random) -> bytes:
    """About 100 kB, as ImageNet's are: the time to decode one goes by its size."""
    # Imported here, so that the other workloads run without Pillow.
    from PIL import Image

    coarse = (PHOTO_SIZE[0] // 3, PHOTO_SIZE[1] // 3)
    noise = Image.frombytes("RGB", coarse, rng.randbytes(3 * math.prod(coarse)))
    noise.resize(PHOTO_SIZE, Image.Resampling.BICUBIC).save(
        file := io.BytesIO(), "JPEG", quality=88
    )
    return file.getvalue()


def photos(folder: Path, samples: int, classes: int) -> list[str]:
    """Most are links to the first few, which Lockstep decodes anew all the same."""
    rng = random.Random(0)
    paths = [folder / f"class{index % classes}" / f"{index}.jpg" for index in range(samples)]
    for index, path in enumerate(paths):
        path.parent.mkdir(exist_ok=True)
        if index < DISTINCT_PHOTOS:
            path.write_bytes(jpeg(rng))
        else:
            os.link(paths[index % DISTINCT_PHOTOS], path)
    return [f"data.train={folder}"]


def lines(folder: Path, samples: int) -> list[str]:
    """Of log-normal lengths, as sentences are."""
    rng, path = random.Random(0), folder / "train.txt"
    words = ["".join(rng.choices(string.ascii_lowercase, k=5)) for _ in range(DISTINCT_WORDS)]
    with path.open("w") as file:
        for _ in range(samples):
            length = math.ceil(MEDIAN_WORDS * rng.lognormvariate(0, 0.5))
            print(*rng.choices(words, k=length), file=file)
    return [f"data.train={path}", f"data.cache={folder / 'cache'}"]
