"""`lockstep cache` finds what runs have cached, and removes nothing else."""

from jobs import locked

from harness import assert_mentions
from language import language_recipe
from pictures import on_photos, photos


def test_caches_are_listed_cleared_and_made_again(lockstep):
    folder = lockstep.folder / "cache/lockstep"
    blob = lockstep.folder / "hub/models--org--name/blobs/abc"
    blob.parent.mkdir(parents=True)
    blob.write_bytes(bytes(3 << 10))
    lockstep.env["HF_HUB_CACHE"] = str(lockstep.folder / "hub")
    assert "of 0 caches" in lockstep("cache").stdout

    recipe = language_recipe(lockstep, "roberta")
    first = lockstep.run(recipe)
    lockstep.run(on_photos(photos(lockstep)), f"data.cache={folder}")
    made = {path.name for path in folder.iterdir() if path.suffix not in (".lock", ".sum")}
    others = {"notes.tokens", "0123456789abcdef.jpg", "0123456789abcdef.tokens.mine"}
    for name in others:
        (folder / name).touch()
    shown = lockstep("cache", "list").stdout
    assert_mentions(shown, *made, f"of {len(made)} caches", "3.0 KiB  models--org--name")
    assert not any(name in shown for name in others)

    busy = min(made)
    with locked(folder / f"{busy}.lock"):
        assert f"{busy} stays" in lockstep("cache", "clear").stdout
    assert "of 1 cache from" in lockstep("cache", "clear", folder).stdout
    assert {path.name for path in folder.iterdir()} == others
    assert blob.exists()
    assert lockstep.run(recipe).weights == first.weights


def test_mistakes_are_refused(lockstep):
    assert_mentions(lockstep("cache", "claer", status=2).stderr, "did you mean clear?")
    assert_mentions(lockstep("cache", "clear", "absent", status=2).stderr, "not a folder")
    assert_mentions(lockstep("cache", "clear", ".", "b", status=2).stderr, "one folder")
