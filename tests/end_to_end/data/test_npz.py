"""Archives of arrays, and arrays that are resized."""

import numpy as np
import pytest
from jobs import on

from harness import EPSILON, assert_mentions, plain, small

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(256, size=(24, 7, 9), dtype="u1")
Y = np.arange(24) % 3
LAYERS = ["flatten", {"linear": 3}]


def archive(lockstep, save=np.savez, **arrays):
    save(path := lockstep.fresh("set", ".npz"), **arrays)
    return str(path)


def outcome(lockstep, data, *overrides):
    run = lockstep.run(plain(data, LAYERS), *overrides)
    return run.weights, run.summary["valid"], run.summary["data_fingerprint"]


def test_an_archive_trains_as_its_arrays_do(lockstep):
    train, valid = (X[:16], Y[:16]), (X[16:], Y[16:])
    expected = outcome(lockstep, lockstep.arrays(train=train, valid=valid))
    for save, names in [
        (np.savez_compressed, "train_images train_labels val_images val_labels test_images"),
        (np.savez, "X_train y_train X_valid y_valid X_test"),
    ]:
        path = archive(lockstep, save, **dict(zip(names.split(), [*train, *valid, X], strict=True)))
        data = {"format": "npz", "train": path, "valid": path}
        assert outcome(lockstep, data) == expected
        assert outcome(lockstep, data, *on(2))[0] == expected[0]

    odd = archive(lockstep, a=train[0], b=train[1])
    stated = {"images": f"{odd}/a", "labels": f"{odd}/b.npy"}
    for names in ("images", "labels"), ("arr_0", "arr_1"):
        alone = archive(lockstep, **dict(zip(names, valid, strict=True)))
        assert outcome(lockstep, {"format": "npz", "train": stated, "valid": alone}) == expected


def test_predict_takes_the_test_images_or_a_named_array(lockstep):
    path = archive(lockstep, x_train=X, y_train=Y, x_test=X[:5])
    run = lockstep.run(plain({"format": "npz", "train": path}, LAYERS))
    expected = lockstep.outputs(run, lockstep.array(X))
    np.testing.assert_equal(lockstep.outputs(run, path), expected[:5])
    np.testing.assert_equal(lockstep.outputs(run, f"{path}/x_train"), expected)
    unclear = archive(lockstep, x_train=X, y_train=Y)
    message = lockstep("predict", run.folder, unclear, status=2).stderr
    assert_mentions(message, "the test images; name one of x_train or y_train", ".npz/NAME")
    assert "labels" not in message


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_faults_of_an_archive(lockstep, save):
    path = archive(lockstep, save, x_train=X, y_train=Y, x_test=X, y_test=Y, odd=Y.astype(object))
    whole = (lockstep.folder / path).read_bytes()
    flipped = whole[:900] + bytes([whole[900] ^ 1]) + whole[901:]
    for splits, words in [
        ({"valid": path}, ["data.valid", "x_test", "{images: "]),
        ({"train": {"images": f"{path}/x_trian", "labels": path}}, ["no such array", "x_train"]),
        ({"train": {"images": path, "labels": f"{path}/odd"}}, ["odd", "pickled"]),
        ({"train": archive(lockstep, save, only=X)}, ["both the images and the labels"]),
        ({"train": lockstep.file(flipped, ".npz")}, ["x_train", "damaged"]),
        ({"train": lockstep.file(whole[:-99], ".npz")}, ["damaged", "again"]),
        ({"train": lockstep.array(X)}, ["no .npz archive"]),
    ]:
        data = {"format": "npz", "train": path} | splits
        assert_mentions(lockstep.refusal(plain(data, LAYERS)), *words)


def test_one_split_as_two_is_warned_of(lockstep):
    path = archive(lockstep, x=X, y=Y)
    run = lockstep.run(plain({"format": "npz", "train": path, "valid": path}, LAYERS))
    assert_mentions(run.result.stderr, "data.valid has all")


def seen(lockstep, images, channels, /, **settings):
    """The inputs of a model, by one that gives them as its outputs."""
    data = lockstep.arrays(train=(images, Y)) | settings
    copy = {"conv": {"channels": channels, "kernel": 1, "bias": False}}
    start = lockstep.starting_from({"0.weight": np.eye(channels, dtype="f4")[..., None, None]})
    run = lockstep.run(plain(data, [copy, "flatten"]), start, "lr.base=1e-30")
    return lockstep.outputs(run, data["train"]["images"]).reshape(24, channels, *settings["size"])


def test_arrays_are_resized_as_pillow_resizes(lockstep):
    pillow = pytest.importorskip("PIL.Image")

    def resized(images, size, how):
        return np.stack([pillow.fromarray(image).resize(size[::-1], how) for image in images])

    ours = seen(lockstep, X, 3, size=[12, 20], channels=3, resize="stretch")
    expected = resized(X, (12, 20), pillow.Resampling.BILINEAR)[:, None].repeat(3, 1)
    assert 255 * ours == pytest.approx(expected, abs=1.001)

    floats = RANDOM.random((24, 7, 9, 5), "f4")
    ours = seen(lockstep, floats, 5, size=[5, 4], resize="stretch", interpolation="bicubic")
    for channel in range(5):
        expected = resized(floats[..., channel], (5, 4), pillow.Resampling.BICUBIC)
        assert ours[:, channel] == pytest.approx(expected, abs=2**-12)  # weights have 14 bits

    padded = seen(lockstep, floats, 5, size=[11, 9], resize="pad").transpose(0, 2, 3, 1)
    assert padded == pytest.approx(np.pad(floats, [(0, 0), (2, 2), (0, 0), (0, 0)]), abs=EPSILON)


def test_grey_is_repeated_for_rgb_weights_only_once_a_size_is_stated(lockstep):
    model = {"type": "mobilenet_v2", "width": 0.1}
    trained = lockstep.run(small(model=model), "train.duration=1 step")
    recipe = plain(lockstep.arrays(train=(X, Y)), None)
    recipe["model"] = model | {"weights": str(trained.folder)}
    stored, resized = (lockstep.run(recipe, *more) for more in ([], ["data.size=16"]))
    assert not {"size", "channels", "resize", "bit_depth"} & set(stored.recipe["data"])
    assert b'input\\":[7,9,1]' in stored.weights
    assert b'input\\":[16,16,3]' in resized.weights
    assert lockstep.outputs(resized, lockstep.array(X)).shape == (24, 3)


def test_what_cannot_be_resized_is_refused(lockstep):
    for images, override, words in [
        (X.reshape(24, -1), "data.size=8", ["data.size", "vectors"]),
        (np.stack([X] * 3, 3), "data.channels=1", ["data.channels", "give 3"]),
        (np.stack([X] * 2, 3), "data.size=8", ["data.size", "float32"]),
    ]:
        recipe = plain(lockstep.arrays(train=(images, Y)), LAYERS)
        assert_mentions(lockstep.refusal(recipe, override), *words)
