import functools
import shutil

import pytest
from programs import run


@pytest.fixture(scope="session")
def cuda(folder_of):
    result = run("linocut", "bench", "-m", folder_of("narrow"), "--device", "cuda", "-W", 16, "-H", 16, "--runs", 1)
    if any(why in result.stderr for why in ("no CUDA card is usable", "cannot be loaded", "compute capability")):
        pytest.skip(result.stderr.strip())
    return "cuda"


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.getfixturevalue("cuda") if request.param == "cuda" else "cpu"


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    import random_models

    return functools.cache(lambda name: random_models.save(random_models.RECIPES[name], tmp_path_factory.mktemp(name)))


@pytest.fixture
def model(folder_of, tmp_path):
    """A small model that the test may damage."""
    return shutil.copytree(folder_of("odd"), tmp_path / "model")
