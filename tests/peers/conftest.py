import subprocess

import pytest
from rendering import Renderer

from harness import BUILD


@pytest.fixture
def renderer(tmp_path):
    log = tmp_path / "stderr"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        log.open("wb") as stderr,
        subprocess.Popen([BUILD / "tests/render_image"], stderr=stderr, **pipes) as process,
    ):
        yield Renderer(process)
    assert log.read_text() == ""
    assert process.returncode == 0
