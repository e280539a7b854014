"""Trains the demo model, a miniature of Z-Image, and saves it as a diffusers folder."""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from diffusers import AutoencoderKL, FlowMatchEulerDiscreteScheduler, ZImagePipeline, ZImageTransformer2DModel
from diffusers.utils import make_image_grid
from scenes import HELD_OUT, SIZE, TRAINING, describe, render
from torch import Tensor, nn
from transformers import Qwen2Tokenizer, Qwen3Config, Qwen3Model

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TEXT_ROWS = 32  # the transformer pads every caption to this
CHANNELS = 8
GRID = SIZE // 16  # patches along a side
START = time.monotonic()


def log(message: str) -> None:
    print(f"{time.monotonic() - START:6.1f} s  {message}", flush=True)


def autocast() -> torch.autocast:
    return torch.autocast(DEVICE, torch.bfloat16, cache_enabled=False)  # CUDA graphs forbid the cache


def build() -> ZImagePipeline:
    corpus = [f"user\n{scene.caption}\nassistant\n" for scene in TRAINING[::7]]
    tokenizer = Qwen2Tokenizer().train_new_from_iterator(corpus, 400, show_progress=False)
    tokenizer.add_special_tokens({"extra_special_tokens": ["<|im_start|>", "<|im_end|>"]})
    tokenizer.chat_template = TEMPLATE
    encoder = Qwen3Model(
        Qwen3Config(
            vocab_size=(len(tokenizer) + 7) // 8 * 8,
            hidden_size=128,
            intermediate_size=256,
            num_hidden_layers=3,
            num_attention_heads=4,
            num_key_value_heads=2,
            head_dim=32,
            use_cache=False,
        )
    )
    vae = AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=[16, 32, 64, 64],
        latent_channels=CHANNELS,
        norm_num_groups=4,
        sample_size=SIZE,
        use_quant_conv=False,
        use_post_quant_conv=False,
        mid_block_add_attention=False,
    )
    transformer = ZImageTransformer2DModel(
        in_channels=CHANNELS,
        dim=384,
        n_layers=4,
        n_refiner_layers=0,
        n_heads=3,
        n_kv_heads=3,
        cap_feat_dim=encoder.config.hidden_size,
        axes_dims=[32, 48, 48],
        axes_lens=[1536, 512, 512],
    )
    encoder.layers[-1].requires_grad_(False)  # the pipeline reads hidden_states[-2]
    nn.init.normal_(encoder.embed_tokens.weight, std=0.5)
    nn.init.normal_(transformer.cap_pad_token, std=0.5)
    # A patch learns where it is only through rotary attention, which needs a part of the query that is not noise.
    nn.init.normal_(transformer.all_x_embedder["2-1"].bias, std=0.5)
    return ZImagePipeline(FlowMatchEulerDiscreteScheduler(shift=3.0), vae, encoder, tokenizer, transformer).to(DEVICE)


class Flow(nn.Module):
    """The encoder and the transformer on a whole batch; diffusers' own forward loops over the samples."""

    def __init__(self, pipeline: ZImagePipeline) -> None:
        super().__init__()
        self.encoder, self.transformer = pipeline.text_encoder, pipeline.transformer
        self.tokenizer, self.pad = pipeline.tokenizer, pipeline.tokenizer.pad_token_id
        positions = [(TEXT_ROWS + 1, row, column) for row in range(GRID) for column in range(GRID)]
        positions += [(row + 1, 0, 0) for row in range(TEXT_ROWS)]
        self.rope = self.transformer.rope_embedder(torch.tensor(positions, device=DEVICE))[None]
        self.text_rope = self.encoder.rotary_emb(self.rope.real, torch.arange(TEXT_ROWS, device=DEVICE)[None])

    def tokenize(self, captions: list[str]) -> Tensor:
        chats = [[{"role": "user", "content": caption}] for caption in captions]
        texts = self.tokenizer.apply_chat_template(chats, tokenize=False, add_generation_prompt=True)
        return torch.tensor(self.tokenizer(texts, padding="max_length", max_length=TEXT_ROWS).input_ids, device=DEVICE)

    def forward(self, latents: Tensor, t: Tensor, ids: Tensor) -> Tensor:
        text = self.encoder.embed_tokens(ids)
        for layer in self.encoder.layers[:-1]:
            text = layer(text, position_embeddings=self.text_rope)
        model = self.transformer
        text = torch.where(ids[..., None] == self.pad, model.cap_pad_token, model.cap_embedder(text))
        patches = latents.reshape(-1, CHANNELS, GRID, 2, GRID, 2).permute(0, 2, 4, 3, 5, 1).flatten(3).flatten(1, 2)
        x = torch.cat([model.all_x_embedder["2-1"](patches).float(), text], dim=1)
        condition = model.t_embedder(t * model.t_scale)
        for layer in model.layers:
            x = layer(x, None, self.rope, condition)
        patches = model.all_final_layer["2-1"](x[:, : GRID * GRID], condition)
        return patches.reshape(-1, GRID, GRID, 2, 2, CHANNELS).permute(0, 5, 1, 3, 2, 4).reshape(latents.shape)


@torch.no_grad()
def check(flow: Flow, pipeline: ZImagePipeline) -> None:
    captions = [HELD_OUT[0].caption, HELD_OUT[-1].caption]
    latents, t = torch.randn(2, CHANNELS, 2 * GRID, 2 * GRID, device=DEVICE), torch.rand(2, device=DEVICE)
    ours = flow(latents, t, flow.tokenize(captions))
    text, _ = pipeline.encode_prompt(captions, do_classifier_free_guidance=False)
    theirs = pipeline.transformer(list(latents[:, :, None]), t, text).sample
    torch.testing.assert_close(ours, torch.stack(theirs)[:, :, 0], atol=2e-3, rtol=0)


@torch.no_grad()
def muon(weights: list[Tensor], momentum: Tensor, rate: Tensor) -> None:
    """Muon for weights of one shape. torch.optim.Muon takes no convolutions and reads its rate on the host."""
    gradient = torch.stack([weight.grad.flatten(1) for weight in weights if weight.grad is not None])
    x = gradient.lerp(momentum.lerp_(gradient, 0.05), 0.95)
    tall = x.shape[1] > x.shape[2]
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x = (x.mT if tall else x).bfloat16()
    for _ in range(5):  # Newton-Schulz, towards the nearest orthogonal matrix
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    updates = (x.mT if tall else x).float() * (rate * 0.2 * x.shape[2] ** 0.5)  # as large as AdamW's
    for weight, update in zip(weights, updates, strict=True):
        weight -= update.reshape(weight.shape)


def graphed(step: Callable[[], None]) -> Callable[[], None]:
    """A model this small waits for kernel launches, unless the whole step is one CUDA graph."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        step()
    return graph.replay


def fit(model: nn.Module, loss: Callable[[], Tensor], steps: int, peak_rate: float, eager: bool) -> None:
    matrices: dict[torch.Size, list[Tensor]] = defaultdict(list)
    others: list[Tensor] = []
    for name, weight in model.named_parameters():
        hidden = weight.ndim > 1 and ("block" in name or ".layers." in name) and "adaLN" not in name
        if weight.requires_grad:
            (matrices[weight.shape] if hidden else others).append(weight)
    momenta = [torch.zeros(len(group), *shape, device=DEVICE).flatten(2) for shape, group in matrices.items()]
    rate, total = torch.zeros((), device=DEVICE), torch.zeros((), device=DEVICE)
    adam = torch.optim.AdamW(others, rate, (0.9, 0.99), weight_decay=0, fused=True, capturable=DEVICE == "cuda")

    def step() -> None:
        model.zero_grad()
        value = loss()
        value.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        adam.step()
        for group, momentum in zip(matrices.values(), momenta, strict=True):
            muon(group, momentum, rate)
        total.add_(value.detach())

    run = step if eager or DEVICE == "cpu" else graphed(step)
    total.zero_()
    interval, since = max(steps // 20, 1), time.monotonic()
    for done in range(1, steps + 1):
        rate.fill_(peak_rate * min(done / (0.03 * steps), 1, (steps + 1 - done) / (0.7 * steps)))
        run()
        if done % interval == 0:
            mean, now = total.item() / interval, time.monotonic()
            log(f"{type(model).__name__} {done}/{steps}: loss {mean:.5f}, {interval / (now - since):.1f} steps/s")
            total.zero_()
            since = now
    model.zero_grad()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("output", type=Path, help="the folder to write; a contact sheet goes beside it")
    parser.add_argument("--vae-steps", type=int, default=3000, help="training steps of the VAE")
    parser.add_argument("--vae-batch", type=int, default=32, help="pictures in each")
    parser.add_argument("--flow-steps", type=int, default=10000, help="training steps of the encoder and transformer")
    parser.add_argument("--flow-batch", type=int, default=128, help="latents in each")
    parser.add_argument("--latents", type=int, default=131072, help="scenes encoded for the transformer to learn from")
    parser.add_argument("--sheet", type=int, default=50, choices=range(10, 51, 10), help="pictures on the sheet")
    parser.add_argument("--eager", action="store_true", help="use no CUDA graphs")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    pipeline = build()
    vae, flow = pipeline.vae, Flow(pipeline)
    check(flow, pipeline)
    nn.init.zeros_(pipeline.transformer.all_final_layer["2-1"].linear.weight)  # only now, or the check would be empty

    # Scenes of one shape are under 1% of all; repeated, they are a third.
    scenes = TRAINING + [scene for scene in TRAINING if not scene.arrangement] * 64
    descriptions, ids = describe(scenes).to(DEVICE), flow.tokenize([scene.caption for scene in scenes])

    def encode(images: Tensor) -> Tensor:
        with autocast():
            return vae.encoder(images)[:, :CHANNELS].float()  # the mean

    def vae_loss() -> Tensor:
        images = render(descriptions[torch.randint(len(scenes), (options.vae_batch,), device=DEVICE)]) * 2 - 1
        latents = encode(images)
        # Noise teaches the decoder to draw clean shapes from the transformer's imperfect latents.
        spread = 0.3 * latents.std() * torch.rand_like(latents[:, :1, :1, :1])
        with autocast():
            error = vae.decoder(latents + spread * torch.randn_like(latents)).float() - images
        edges = error.diff(dim=2).abs().mean() + error.diff(dim=3).abs().mean()
        return error.abs().mean() + 2 * error.square().mean() + edges + 1e-3 * latents.square().mean()

    fit(vae, vae_loss, options.vae_steps, 2e-3, options.eager)

    sources = torch.randperm(max(options.latents, len(scenes)), device=DEVICE)[: options.latents] % len(scenes)
    jitter = torch.randn(len(sources), 2, 3, device=DEVICE)
    with torch.no_grad():
        parts = zip(descriptions[sources].split(256), jitter.split(256), strict=True)
        latents = torch.cat([encode(render(*part) * 2 - 1) for part in parts])
    vae.register_to_config(
        shift_factor=round(latents.mean().item(), 4), scaling_factor=round(1 / latents.std().item(), 4)
    )
    latents = (latents - vae.config.shift_factor) * vae.config.scaling_factor
    log(f"encoded {len(latents)} scenes")

    def flow_loss() -> Tensor:
        batch = torch.randint(len(latents), (options.flow_batch,), device=DEVICE)
        return denoising_loss(flow, latents[batch], ids[sources[batch]], jitter[batch].flatten(1))

    fit(flow, flow_loss, options.flow_steps, 2e-3, options.eager)

    output = options.output.resolve()
    # Only the mean was trained, and pipelines that start from a picture take a sample.
    vae.encoder.conv_out.weight.data[CHANNELS:] = 0
    vae.encoder.conv_out.bias.data[CHANNELS:] = -30
    for model in (vae, flow):
        nn.Module.to(model, torch.bfloat16)
    pipeline.register_to_config(_linocut_variant="demo")
    pipeline.save_pretrained(output, max_shard_size="11MB")
    log(f"saved {sum(file.stat().st_size for file in output.rglob('*') if file.is_file()):,} bytes")
    draw_sheet(output, options.sheet)


def denoising_loss(flow: Flow, clean: Tensor, ids: Tensor, jitter: Tensor) -> Tensor:
    # Without guidance the caption must win in the first steps, before the latent gives the scene away.
    # So the noise levels are shifted further than the sampler's, and a tenth are pure noise.
    u = (1.1 * torch.rand_like(clean[:, :1, :1, :1])).clamp(max=1)
    sigma, noise = 5 * u / (1 + 4 * u), torch.randn_like(clean)
    # The means of the noise's first channels are the scene's jitter. The noise stays Gaussian, and all patches can
    # agree on where a shape is from the first step on, which keeps its outline true.
    tied = noise[:, : jitter.shape[1]]
    tied += jitter[..., None, None] / (2 * GRID) - tied.mean((2, 3), keepdim=True)
    with autocast():
        predicted = flow(clean.lerp(noise, sigma), 1 - sigma.flatten(), ids)
    return F.mse_loss(predicted.float(), clean - noise)


def draw_sheet(folder: Path, count: int) -> None:
    pipeline = ZImagePipeline.from_pretrained(folder, dtype=torch.bfloat16).to(DEVICE)
    captions = [scene.caption for scene in HELD_OUT[:count]]
    generator = torch.Generator().manual_seed(0)
    images = pipeline(captions, SIZE, SIZE, num_inference_steps=8, guidance_scale=0, generator=generator).images
    make_image_grid(images, count // 10, 10).save(f"{folder}.png")
    log(f"drew {folder}.png")


if __name__ == "__main__":
    main()
