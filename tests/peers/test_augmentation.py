"""Augmentations against torchvision's, on tensors: the pixels, and how often each occurs."""

import collections
import contextlib
import itertools
import json
import subprocess

import numpy as np
import pytest
import torch
from reference import distance_between_distributions
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

from harness import BUILD

each_format = pytest.mark.parametrize(("bits", "channels"), [(8, 1), (8, 3), (16, 1), (16, 3)])


def augmented(image, entry, draws=1):
    words = [json.dumps([entry]), 8 * image.itemsize, *image.shape, 1, draws]
    command = [BUILD / "benchmarks/augment_images", *map(str, words)]
    result = subprocess.run(command, input=image.tobytes(), stdout=subprocess.PIPE, check=True)
    return np.frombuffer(result.stdout, image.dtype).reshape(draws, *image.shape).astype("i4")


def picture(bits=8, channels=3):
    """Noise that is short of the whole range, and unevenly spread. With odd sides, no quarter or
    eighth of a turn ends between two pixels."""
    values = np.random.default_rng(0).random((19, 37, channels)) ** [2, 1, 0.5][:channels]
    return ((0.1 + 0.8 * values) * 2**bits).astype(f"u{bits // 8}")


def through(operation, image, as_floats=False):
    """PyTorch has few operations on uint16. Those that it lacks are taken on floats."""
    tensor = torch.tensor(image).permute(2, 0, 1)
    with contextlib.suppress(NotImplementedError):
        if not as_floats:
            return operation(tensor).permute(1, 2, 0).numpy().astype("i4")
    result = (operation(tensor.double() / 65535) * 65535).round()
    return result.permute(1, 2, 0).numpy().astype("i4")


def is_same(ours, theirs):
    """Within a level, but for two pixels that a warp may have taken from a neighbour."""
    return (abs(ours - theirs) > 1).any(-1).sum((-1, -2)) <= 2


def assert_binomial(count, draws, probability):
    assert abs(count - draws * probability) <= 4 * (draws * probability * (1 - probability)) ** 0.5


@each_format
def test_vertical_flip(bits, channels):
    image = picture(bits, channels)
    results = augmented(image, "random_vertical_flip", 400)
    flipped, kept = ((results == way).all((1, 2, 3)).sum() for way in (image[::-1], image))
    assert flipped + kept == 400
    assert_binomial(flipped, 400, 0.5)


@each_format
def test_rotation(bits, channels):
    for image in picture(bits, channels), picture(bits, channels)[:18, :8].copy():
        for angle in 0, 3.7, -31, 90, 133.3, 180, -275:
            ours = augmented(image, {"random_rotation": [angle, angle]})[0]
            theirs = through(lambda x, angle=angle: functional.rotate(x, angle), image)
            assert is_same(ours, theirs), angle


@each_format
@pytest.mark.parametrize("key", ["brightness", "contrast", "saturation", "hue"])
def test_one_property_of_colour(bits, channels, key):
    image = picture(bits, channels)
    image[0] = np.array([0, 77, 2**bits - 1])[
        np.random.default_rng(1).integers(3, size=(37, channels))
    ]
    for amount in [-0.5, -0.21, 0, 0.04, 0.5] if key == "hue" else [0, 0.37, 1, 1.6]:
        ours = augmented(image, {"color_jitter": {key: [amount, amount]}})[0]
        # On uint16, torchvision's hue overflows at white.
        theirs = through(
            v2.ColorJitter(**{key: (amount, amount)}), image, (key, bits) == ("hue", 16)
        )
        assert abs(ours - theirs).max() <= 1, amount


def test_jitter_takes_each_order_as_often():
    image = picture()
    amounts = {"brightness": 1.7, "contrast": 0.5, "saturation": 2.5, "hue": 0.2}
    steps = [v2.ColorJitter(**{key: (amount, amount)}) for key, amount in amounts.items()]
    orders = np.array(
        [through(v2.Compose(order), image) for order in itertools.permutations(steps)]
    )
    entry = {"color_jitter": {key: [amount, amount] for key, amount in amounts.items()}}
    results, counts = np.unique(augmented(image, entry, 1200), axis=0, return_counts=True)
    assert len(results) == len(orders)
    for result, count in zip(results, counts, strict=True):
        assert abs(orders - result).mean((1, 2, 3)).min() < 1
        assert_binomial(count, 1200, 1 / 24)


@pytest.mark.parametrize(
    ("entry", "peer"),
    [
        ({"random_rotation": 40}, v2.RandomRotation(40)),
        ({"random_rotation": [10, 100]}, v2.RandomRotation((10, 100))),
        ({"color_jitter": {"brightness": 1.2}}, v2.ColorJitter(brightness=1.2)),
        ({"color_jitter": {"contrast": 0.4, "hue": 0.2}}, v2.ColorJitter(contrast=0.4, hue=0.2)),
        ("rand_augment", v2.RandAugment()),
    ],
)
def test_amounts_have_torchvisions_distribution(entry, peer):
    """Judged by the mean of the red channel's top left corner, which each of them moves."""
    image = picture(16)
    image[:, :, 0] = np.linspace(20000, 40000, 37)
    image = (image >> 8).astype("u1")
    torch.manual_seed(0)
    theirs = np.array([through(peer, image) for _ in range(600)])
    means = [x[:, :9, :18, 0].mean((1, 2)) for x in (augmented(image, entry, 3000), theirs)]
    assert distance_between_distributions(*means) < 2.8


def outcomes(policy, image, magnitudes):
    """All that one operation of a policy can make of the image, with the chance of each."""
    space = policy._AUGMENTATION_SPACE
    for name, (amounts_of, is_signed) in space.items():
        amounts = amounts_of(31, *image.shape[:2])
        amounts = [0.0] if amounts is None else amounts[magnitudes].tolist()
        amounts += [-amount for amount in amounts if is_signed]
        for amount in amounts:

            def operation(x, name=name, amount=amount):
                return policy._apply_image_or_video_transform(
                    x, name, amount, "nearest", policy._fill
                )

            yield name, through(operation, image), 1 / len(space) / len(amounts)


def assert_draws_from(results, expected):
    """Each result is an outcome, and each operation has its share. Many leave the image alone, and
    count as the first, which is the identity."""
    names, images, chances = zip(*expected, strict=True)
    images = np.array(images)
    sketches = images.sum(2).reshape(len(images), -1)

    def name_of(result):
        distances = abs(sketches - result.sum(1).ravel()).sum(1)
        near = [0, *np.argsort(distances, kind="stable")[:8]]
        found = [index for index in near if is_same(result, images[index])]
        assert found, f"no outcome is like this one; the nearest is of {names[near[1]]}"
        return names[found[0]]

    shares, counts = collections.Counter(), collections.Counter()
    for image, chance in zip(images, chances, strict=True):
        shares[name_of(image)] += chance
    distinct = collections.Counter(result.tobytes() for result in results)
    for content, count in distinct.items():
        counts[name_of(np.frombuffer(content, "i4").reshape(images[0].shape))] += count
    for name, share in shares.items():
        assert_binomial(counts[name], len(results), share)
    return len(distinct) / len({image.tobytes() for image in images})


@each_format
def test_trivial_augment(bits, channels):
    image = picture(bits, channels)
    expected = outcomes(v2.TrivialAugmentWide(), image, slice(None))
    assert assert_draws_from(augmented(image, "trivial_augment", 3000), expected) > 0.9


@each_format
@pytest.mark.parametrize("magnitude", [9, 29])
def test_rand_augment(bits, channels, magnitude):
    image = picture(bits, channels)
    results = augmented(image, {"rand_augment": {"num_ops": 1, "magnitude": magnitude}}, 1000)
    assert assert_draws_from(results, outcomes(v2.RandAugment(), image, [magnitude])) > 0.9
