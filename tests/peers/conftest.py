import os
import subprocess

import pytest
from rendering import Renderer

from harness import BUILD


@pytest.fixture
def renderer(request, tmp_path):
    """An indirect parameter names a variable to set in its environment."""
    env = os.environ | ({request.param: "1"} if getattr(request, "param", None) else {})
    log = tmp_path / "stderr"
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": env}
    with (
        log.open("wb") as stderr,
        subprocess.Popen([BUILD / "tests/render_image"], stderr=stderr, **options) as process,
    ):
        yield Renderer(process)
    assert log.read_text() == ""
    assert process.returncode == 0
