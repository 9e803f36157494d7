import pytest

pytest.register_assert_rewrite("harness")

from harness import BACKENDS, Lockstep, on_backend  # noqa: E402
from shipped import package  # noqa: E402


@pytest.fixture
def lockstep(tmp_path):
    return Lockstep(tmp_path)


@pytest.fixture(params=[on_backend(name) for name in BACKENDS])
def on_each_backend(request, tmp_path):
    return BACKENDS[request.param](tmp_path, 4)


@pytest.fixture(params=[on_backend("simulated-gpu"), on_backend("gpu")])
def on_gpus(request, lockstep):
    """Makes a Lockstep with a number of GPUs. Of real ones it may get fewer."""
    return lambda count: BACKENDS[request.param](lockstep.fresh("gpus", make=True), count)


@pytest.fixture(scope="session")
def archive(tmp_path_factory):
    return package(tmp_path_factory.mktemp("archive"))
