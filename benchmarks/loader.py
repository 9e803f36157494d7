"""Decoding and augmenting images on one core, against torchvision with Pillow or pydicom."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.machine import Machine
from benchmarks.measure import output_of, time_job
from benchmarks.report import print_table, progress, spread
from benchmarks.workloads import Workload

BATCH = 32
SIZE = 224


def twelve_bits(photo: Image.Image) -> Any:
    """As an X-ray is: large and grey, with noise in the low bits."""
    grey = np.asarray(photo.convert("L").resize((1024, 1024)), "u2")
    return 16 * grey + np.random.default_rng(0).integers(16, size=grey.shape, dtype="u2")


def save_dicom(photo: Image.Image, path: Path) -> None:
    import pydicom

    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(twelve_bits(photo), "MONOCHROME2", 12)
    dataset.WindowCenter, dataset.WindowWidth = 2000, 3000
    dataset.save_as(path, enforce_file_format=True)


def saving(**options: Any) -> Callable[[Image.Image, Path], None]:
    return lambda photo, path: photo.save(path, **options)


def save_twelve_bits(photo: Image.Image, path: Path) -> None:
    Image.fromarray(twelve_bits(photo)).save(path)


# Each format's suffix, and how a photo is saved in it.
CONVERSIONS = {
    "PNG": (".png", saving()),
    "TIFF, LZW": (".tif", saving(compression="tiff_lzw")),
    "WebP": (".webp", saving()),
    "TIFF of 12 bits, 1024x1024": (".tif", save_twelve_bits),
    "DICOM of 12 bits, 1024x1024": (".dcm", save_dicom),
}


def some_photos(photos: Path) -> list[Path]:
    paths = sorted(path for path in photos.glob("*/*") if path.suffix.lower() in (".jpg", ".jpeg"))
    return paths[:: max(1, len(paths) // 64)]


def convert_all(photos: Path, scratch: Path) -> dict[str, Path]:
    """The data of each row."""
    paths = some_photos(photos)
    images = [Image.open(path).convert("RGB") for path in paths]
    sets = {"JPEG": photos}
    for name, (suffix, save) in CONVERSIONS.items():
        sets[name] = scratch / f"format{len(sets)}"
        for path, image in zip(paths, images, strict=True):
            (folder := sets[name] / path.parent.name).mkdir(parents=True, exist_ok=True)
            save(image, folder / f"{path.stem}{suffix}")
    small = np.array([image.convert("L").resize((28, 28)) for image in images])
    np.savez_compressed(archive := scratch / "small.npz", x=small, y=np.arange(len(small)) % 2)
    return sets | {"`.npz` of 28x28, only resized and flipped": archive}


def open_image(path: Path) -> Image.Image:
    if path.suffix == ".dcm":
        from pydicom import dcmread
        from pydicom.pixels.processing import apply_modality_lut, apply_voi_lut

        dataset = dcmread(path)
        values = apply_modality_lut(dataset.pixel_array, dataset)
        return Image.fromarray(apply_voi_lut(values, dataset).astype("f4"))
    image = Image.open(path)
    return image.convert("F" if image.mode == "I;16" else "RGB")


def peer_rate(data: Path, workload: Workload) -> float:
    """Images per second as they are decoded, which leaves out the conversion to floats and the
    repeating of grey that Lockstep's rate includes."""
    import torch
    from torchvision import transforms  # type: ignore[import-untyped]

    torch.set_num_threads(1)
    load: Callable[[Any], Image.Image]
    if data.is_dir():
        items, load = sorted(data.glob("*/*")), open_image
        first = transforms.RandomResizedCrop(SIZE)
    else:
        items, load = list(np.load(data)["x"]), Image.fromarray
        first = transforms.Resize(SIZE)
    steps = [load, first, transforms.RandomHorizontalFlip(), transforms.PILToTensor()]
    prepare = transforms.Compose(steps)
    order = torch.randint(len(items), (workload.total_steps, BATCH)).tolist()
    start = 0.0
    for step, indices in enumerate(order):
        if step == workload.warmup:
            start = time.perf_counter()
        torch.stack([prepare(items[index]) for index in indices])
    return workload.steps * BATCH / (time.perf_counter() - start)


def loader_workload(data: Path) -> Workload:
    path = f"'{str(data).replace(chr(39), 2 * chr(39))}'"
    source = f"data.train={path}"
    if not data.is_dir():
        source = (
            f"data={{format: npz, train: {path}, size: {SIZE}, augment: [random_flip], workers: 0}}"
        )
    overrides = (source, f"batch.global={BATCH}")
    return Workload("jpeg", recipe="jpeg", warmup=5, steps=60, overrides=overrides)


def measure_format(machine: Machine, name: str, data: Path, pairs: int) -> dict[str, str]:
    workload = loader_workload(data)
    ours, theirs = [], []
    for _ in range(pairs):
        ours.append(time_job(machine.lockstep(workload), workload.warmup).samples_per_second)
        theirs.append(float(output_of(sys.executable, "-m", __name__, data)))
        progress(f"{name}: {ours[-1]:,.0f} against {theirs[-1]:,.0f} images/s")
    return {
        "Format": name,
        "Lockstep, images/s": f"{median(ours):,.0f}",
        "torchvision, images/s": f"{median(theirs):,.0f}",
        "Ratio": spread([a / b for a, b in zip(ours, theirs, strict=True)], ".2f"),
    }


def print_loader(machine: Machine, photos: Path, scratch: Path, pairs: int) -> None:
    sets = convert_all(photos, scratch)
    print_table(
        f"Image loader, on `{photos.name}`",
        f"A random resized crop to 224x224 and a flip, on one core: medians of {pairs} pairs. "
        "Lockstep's time\nincludes training a model of a few weights.",
        [measure_format(machine, name, data, pairs) for name, data in sets.items()],
    )


if __name__ == "__main__":
    print(peer_rate(Path(sys.argv[1]), loader_workload(Path(sys.argv[1]))))
