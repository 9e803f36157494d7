"""The demo, at its full length and on the real Fashion-MNIST."""

import os
import re
from pathlib import Path

import pytest

from harness import ROOT

DATA = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


@pytest.mark.skipif(not DATA.exists(), reason="dataset-fashion-mnist is not installed")
def test_it_ends_in_the_fingerprint_that_the_readme_gives(lockstep):
    promised = re.findall(r"fingerprint\s+`?([0-9a-f]{16})\b", (ROOT / "README.md").read_text())
    run = lockstep.run(ROOT / "recipes/fashion-cnn.yaml", timeout=1800)
    assert set(promised) == {run.summary["fingerprint"]}
    assert f"fingerprint {promised[0]}" in run.result.stdout
