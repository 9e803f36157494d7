"""Files that pass their checksum and every check of form, but that no run wrote."""

import ctypes
import shutil

import pytest
from jobs import checkpoints, contents

from harness import ROOT, assert_mentions


def forge(path, old, new):
    """Changes a checkpoint's header, and makes its length and checksum right again."""
    whole = path.read_bytes()
    end = 8 + int.from_bytes(whole[:8], "little")
    assert old in whole[8:end]
    header = whole[8:end].replace(old, new)
    body = len(header).to_bytes(8, "little") + header + whole[end:-8]
    checksum = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    checksum.restype = ctypes.c_uint64
    path.write_bytes(body + checksum(body, ctypes.c_size_t(len(body))).to_bytes(8, "little"))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"steps":"5"', b'"steps":"-9223372036854775808"'),
        (b'"updates":"5"', b'"updates":"6"'),
        (b'"damaged_samples":"0"', b'"damaged_samples":"9223372036854775807"'),
        (b'"fraction_bits":"44"', b'"fraction_bits":"4294967340"'),
        (b'metrics_bytes\\":', b'metrics_bytes\\":-'),
        (b'warmup_steps\\":', b'warmup_steps\\":-'),
    ],
)
def test_impossible_counts_in_a_checkpoint_are_refused(lockstep, old, new):
    folder = shutil.copytree(ROOT / "tests/formats/1/run", lockstep.fresh("run"))
    forge(checkpoints(folder)[5], old, new)
    before = contents(folder)
    assert_mentions(lockstep("resume", folder, status=2).stderr, "step-00000005", "counts")
    assert contents(folder).items() >= before.items()
