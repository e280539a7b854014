import functools
import os
import shutil
import sys

import pytest
from programs import BUILD, ROOT, run

# No test may reach the network. Those of the hub undo this for their own mock.
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # which keeps a cluster on loopback
os.environ.pop("LINOCUT_API_KEY", None)
# Ray's workers need the package too.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(BUILD / "python"), os.environ.get("PYTHONPATH")]))
sys.path.insert(0, str(BUILD / "python"))


@pytest.fixture(scope="session")
def cuda(folder_of):
    result = run("linocut", "bench", "-m", folder_of("narrow"), "--device", "cuda", "-W", 16, "-H", 16, "--runs", 1)
    if any(why in result.stderr for why in ("no CUDA card is usable", "cannot be loaded", "compute capability")):
        pytest.skip(result.stderr.strip())
    return "cuda"


@pytest.fixture(params=["cpu", "cuda", "cuda-portable"])
def device(request):
    if request.param != "cpu":
        request.getfixturevalue("cuda")
    return request.param


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    import random_models

    return functools.cache(lambda name: random_models.save(random_models.RECIPES[name], tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="session")
def family_model(tmp_path_factory):
    """A small model of another family than Z-Image, by its name in reference_models.IMAGE_CASES."""
    import reference_models

    return functools.cache(lambda name: reference_models.save(name, tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="session")
def editing_model(tmp_path_factory):
    """A small "qwen-image" or "mage-flow" that edits."""
    import edit_models

    return functools.cache(lambda family: edit_models.save(family, tmp_path_factory.mktemp(family)))


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    """The dense Z-Image that other programs quantize and adapt."""
    import foreign_references

    return foreign_references.Base(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="session")
def file_of(base, tmp_path_factory):
    from dialect_cases import ENCODERS, TRANSFORMERS

    return functools.cache(lambda case: (TRANSFORMERS | ENCODERS)[case](base, tmp_path_factory.mktemp(case) / "file"))


@pytest.fixture
def model(folder_of, tmp_path):
    """A small model that the test may damage."""
    return shutil.copytree(folder_of("odd"), tmp_path / "model")


@pytest.fixture(scope="session")
def with_outliers(tmp_path_factory):
    """The demo, with two channels of each layer's input 1,000 times larger, and its function unchanged."""
    import random_models
    import torch
    from stages import error, make_inputs, reference_velocity

    pipeline = random_models.load(ROOT / "demo/model", torch.float32)
    inputs = make_inputs(pipeline, 20, 16, 16)
    before = reference_velocity(pipeline.transformer, inputs)
    for index, block in enumerate(pipeline.transformer.layers):
        attention, mlp, channels = block.attention, block.feed_forward, [7 + index, 300 - index]
        for source, consumers in [
            (block.attention_norm1, [attention.to_q, attention.to_k, attention.to_v]),
            (attention.to_v, [attention.to_out[0]]),
            (block.ffn_norm1, [mlp.w1, mlp.w3]),
            (mlp.w3, [mlp.w2]),
        ]:
            source.weight.data[channels] *= 1000
            for consumer in consumers:
                consumer.weight.data[:, channels] /= 1000
    assert error(reference_velocity(pipeline.transformer, inputs), before) < 1e-4
    folder = tmp_path_factory.mktemp("outliers")
    pipeline.register_to_config(_linocut_variant="demo")
    pipeline.save_pretrained(folder)
    return folder
