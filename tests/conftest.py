import pytest

pytest.register_assert_rewrite("harness")

from harness import Lockstep  # noqa: E402


@pytest.fixture
def lockstep(tmp_path):
    return Lockstep(tmp_path)


@pytest.fixture(params=["cpu", "simulated-gpu"])
def on_each_backend(request, tmp_path):
    return Lockstep(tmp_path, gpus=0 if request.param == "cpu" else 4)
