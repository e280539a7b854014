"""Each fault gives one message that names it, status 1, and no output."""

import json
import resource
import shutil

import pytest
import torch
from programs import assert_refused, edit_json, linocut, run, small_image
from safetensors.torch import load_file, save_file

WEIGHTS = {
    "transformer": "transformer/diffusion_pytorch_model.safetensors",
    "text_encoder": "text_encoder/model.safetensors",
    "vae": "vae/diffusion_pytorch_model.safetensors",
}
QUERY = "layers.1.attention.to_q.weight"


def assert_every_command_refuses(model, *words):
    assert_refused(small_image(model, "-o", model.parent / "a.png"), *words)
    assert_refused(["quantize", "-m", model, "-o", model.parent / "fp8"], *words)
    assert_refused(["inspect", model], *words)
    assert list(model.parent.iterdir()) == [model]


def edit_tensors(path, changes):
    tensors = load_file(path) | changes
    save_file({name: tensor for name, tensor in tensors.items() if tensor is not None}, path)


@pytest.mark.parametrize("file", WEIGHTS.values())
@pytest.mark.parametrize(
    "damage, cause",
    [
        (lambda data: data[:-1], "truncated"),
        (lambda data: data[:100], "truncated"),
        (lambda data: data + b"\0", "too long"),
        (lambda data: b"", "not a safetensors file"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda data: data.replace(b'"BF16"', b'"F32" ', 1), "does not match its bytes"),
    ],
)
def test_a_damaged_file(model, file, damage, cause):
    (model / file).write_bytes(damage((model / file).read_bytes()))
    assert_every_command_refuses(model, file, cause)


@pytest.mark.parametrize(
    "component, changes, cause",
    [
        ("transformer", {QUERY: None}, "missing"),
        ("text_encoder", {"layers.0.self_attn.k_norm.weight": None}, "missing"),
        ("vae", {"decoder.conv_out.bias": None}, "missing"),
        ("transformer", {QUERY + "_scale": torch.ones(120, 1)}, "not part of the model"),
        ("text_encoder", {"layers.3.input_layernorm.weight": torch.ones(72)}, "not part of the model"),
        ("transformer", {QUERY: torch.ones(120, 128)}, "shape [120, 128], and the config calls for [120, 120]"),
        ("transformer", {QUERY: torch.ones(120, 120, dtype=torch.int8)}, "type I8"),
        ("vae", {"decoder.conv_out.bias": torch.ones(3, dtype=torch.int32)}, "type I32"),
    ],
)
def test_a_wrong_tensor(model, component, changes, cause):
    edit_tensors(model / WEIGHTS[component], changes)
    assert_every_command_refuses(model, WEIGHTS[component], *changes, cause)


def test_shards_that_disagree_with_their_index(folder_of, tmp_path):
    model = shutil.copytree(folder_of("wide"), tmp_path / "model")
    (index,) = model.glob("transformer/*.index.json")
    first, second, *_ = sorted(model.glob("transformer/*.safetensors"))
    first.unlink()
    assert_every_command_refuses(model, first.name, "cannot open")
    shutil.copy(second, first)
    assert_every_command_refuses(model, first.name, "does not list there")
    edit_json(index, weight_map={"x": "../vae/diffusion_pytorch_model.safetensors"})
    assert_every_command_refuses(model, index.name, "in this folder")
    index.unlink()
    assert_every_command_refuses(model, "transformer", "no index")


@pytest.mark.parametrize(
    "file, key, value",
    [
        ("model_index.json", "_class_name", "FluxPipeline"),
        ("transformer/config.json", "all_patch_size", [4]),
        ("transformer/config.json", "qk_norm", False),
        ("transformer/config.json", "n_kv_heads", 1),
        ("transformer/config.json", "n_layers", 10**12),
        ("transformer/config.json", "dim", "120"),
        ("transformer/config.json", "axes_dims", [8, 16, 18]),
        ("text_encoder/config.json", "model_type", "llama"),
        ("text_encoder/config.json", "rope_scaling", {"rope_type": "yarn"}),
        ("text_encoder/config.json", "hidden_size", 80),
        ("text_encoder/config.json", "head_dim", 264),
        ("vae/config.json", "act_fn", "relu"),
        ("vae/config.json", "latent_channels", 16),
        ("vae/config.json", "scaling_factor", 0),
        ("scheduler/scheduler_config.json", "use_dynamic_shifting", True),
        ("scheduler/scheduler_config.json", "_class_name", "DDIMScheduler"),
    ],
)
def test_an_unsupported_config(model, file, key, value):
    edit_json(model / file, **{key: value})
    assert_every_command_refuses(model, file, key)


@pytest.mark.parametrize(
    "file, key, named",
    [
        ("vae/config.json", "scaling_factor", "scaling_factor"),
        ("vae/config.json", "shift_factor", "shift_factor"),
        ("scheduler/scheduler_config.json", "shift", "shift must"),
        ("text_encoder/config.json", "rope_parameters", "rope_theta"),
    ],
)
def test_a_missing_key_that_no_tensor_would_betray(model, file, key, named):
    config = json.loads((model / file).read_text())
    del config[key]
    (model / file).write_text(json.dumps(config))
    assert_every_command_refuses(model, file, named, "not set")


def test_a_tokenizer_without_the_templates_tokens(model):
    edit_json(model / "tokenizer/tokenizer.json", added_tokens=[])
    (model / "tokenizer/tokenizer_config.json").unlink()
    assert_every_command_refuses(model, "tokenizer", "<|im_start|>")


@pytest.mark.parametrize("file", ["model_index.json", "vae/config.json", "tokenizer/tokenizer.json"])
def test_a_broken_or_absent_description(model, file):
    (model / file).write_text("{")
    assert_every_command_refuses(model, file, "JSON")
    (model / file).unlink()
    assert_every_command_refuses(model, file.split("/")[-1])


@pytest.mark.parametrize(
    "options, cause",
    [
        (["-W", 35], "multiples of 8 up to 4096. The nearest is 32"),
        (["-H", 0], "height of 0"),
        (["-W", 2**31 - 8], "The nearest is 4096"),
        (["--steps", 0], "from 1 to 1000"),
        (["--cfg", 0], "Choose 1"),
        (["--cfg", 1e30], "up to 100"),
        (["--device", "tpu"], "auto, cpu, cuda"),
        (["--variant", "flux"], "z-image-turbo"),
        (["--vae", "/no/such/file"], "/no/such/file"),
        (["-p", "caf\udce9"], "UTF-8"),
    ],
)
def test_an_impossible_request(model, options, cause):
    assert_refused(small_image(model, "-o", model.parent / "a.png", *options), cause)
    assert list(model.parent.iterdir()) == [model]


@pytest.mark.parametrize("flag, value", [("-H", -8), ("--cfg", "nan"), ("--steps", "2.5")])
def test_a_malformed_number_is_a_mistake_of_usage(flag, value, tmp_path):
    result = run("linocut", *small_image("demo", "-o", tmp_path / "a.png", flag, value))
    assert result.returncode == 2 and str(value) in result.stderr


def test_the_largest_size_works_and_the_next_is_refused(model):
    edit_json(model / "transformer/config.json", axes_lens=[1536, 6, 4])
    linocut(*small_image(model, "-W", 32, "-H", 48, "-o", model.parent / "a.png"))
    assert_refused(small_image(model, "-W", 40, "-H", 48), "width of 40", "up to 32")
    assert_refused(small_image(model, "-W", 32, "-H", 56), "height of 56", "up to 48")


def test_an_impossible_output(model):
    assert_refused(small_image(model, "-o", model / "model_index.json/a.png"), "model_index.json", "not a folder")


def test_too_little_host_memory():
    def limited():
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))

    command = ["bench", "--synthetic", "z-image-turbo", "--device", "cpu"]
    assert_refused(command, "too little memory", "GB", preexec_fn=limited)


def test_too_little_device_memory(cuda):
    ballast = torch.empty(torch.cuda.mem_get_info()[0] - (1 << 30), dtype=torch.uint8, device=cuda)
    assert_refused(["bench", "--synthetic", "z-image-turbo", "--device", cuda], "too little memory on cuda:0")
    del ballast
    torch.cuda.empty_cache()


@pytest.mark.parametrize(
    "component, name, options, cause",
    [
        ("transformer", QUERY, [], "not finite after step 1 of 2"),
        ("transformer", QUERY, ["--quantize", "fp8"], QUERY),
        ("transformer", "layers.0.ffn_norm1.weight", ["--quantize", "fp8"], "not finite after step 1 of 2"),
        ("text_encoder", "layers.0.mlp.down_proj.weight", [], "not finite after step 1 of 2"),
        ("vae", "decoder.conv_in.weight", [], "VAE's output is not finite"),
    ],
)
@pytest.mark.parametrize("fault", [torch.nan, torch.inf])
def test_a_value_that_is_not_finite_never_becomes_a_picture(model, component, name, options, cause, fault, device):
    tensor = load_file(model / WEIGHTS[component])[name].clone()
    tensor.view(-1)[1] = fault
    edit_tensors(model / WEIGHTS[component], {name: tensor})
    assert_refused(small_image(model, "-o", model.parent / "a.png", *options, device=device), cause)
    assert list(model.parent.iterdir()) == [model]


def test_json_reports_the_error_too(tmp_path):
    result = run("linocut", "inspect", tmp_path, "--json")
    assert result.returncode == 1 and "model_index.json" in json.loads(result.stdout)["error"]


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["generate", "-m", "x"],
        ["bench"],
        ["quantize", "-m", "x", "-o", "y", "--scheme", "fp7"],
        *(small_image("x", *pair) for pair in (["--seed", -1], ["--count", 0], ["-W", "1e3"], ["-o", "a.jpg"])),
    ],
)
def test_bad_usage_has_status_2(arguments):
    result = run("linocut", *arguments)
    assert result.returncode == 2 and "--help" in result.stderr
