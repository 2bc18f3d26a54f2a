"""The wide networks in PyTorch: kinds that people deploy, with random weights.

The files in graphs/ are their exports.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from wide.modules import Call, Network


def image(side: int) -> dict[str, Tensor]:
    return {"image": torch.randn(1, 3, side, side)}


def tokens(batch: int, length: int) -> dict[str, Tensor]:
    """Every other row ends in padding."""
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1::2, length * 3 // 4 :] = 0
    return {"input_ids": torch.randint(5, 1000, (batch, length)), "attention_mask": mask}


def silu_conv(before: int, after: int, size: int = 1, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(before, after, size, stride, size // 2, bias=False),
        nn.BatchNorm2d(after),
        nn.SiLU(),
    )


class CrossStage(nn.Module):
    def __init__(self, before: int, after: int, depth: int, residual: bool = True) -> None:
        super().__init__()
        half, self.residual = after // 2, residual
        self.first, self.last = silu_conv(before, after), silu_conv((2 + depth) * half, after)
        self.blocks = nn.ModuleList(
            nn.Sequential(silu_conv(half, half, 3), silu_conv(half, half, 3)) for _ in range(depth)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]) if self.residual else block(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Yolo(nn.Module):
    """A one-stage detector of YOLOv8s's size and form: 8,400 boxes, and 80 scores for each."""

    def __init__(self, w: int = 32) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            silu_conv(3, w, 3, 2), silu_conv(w, 2 * w, 3, 2), CrossStage(2 * w, 2 * w, 1)
        )
        self.stages = nn.ModuleList(
            nn.Sequential(silu_conv(c, 2 * c, 3, 2), CrossStage(2 * c, 2 * c, depth))
            for c, depth in [(2 * w, 2), (4 * w, 2), (8 * w, 1)]
        )
        self.narrow, self.widen = silu_conv(16 * w, 8 * w), silu_conv(32 * w, 16 * w)
        self.neck = nn.ModuleList(
            CrossStage(a * w, b * w, 1, False) for a, b in [(24, 8), (12, 4), (12, 8), (24, 16)]
        )
        self.down = nn.ModuleList(silu_conv(c, c, 3, 2) for c in (4 * w, 8 * w))
        self.heads = nn.ModuleList(
            nn.ModuleList(
                nn.Sequential(silu_conv(c, mid, 3), silu_conv(mid, mid, 3), nn.Conv2d(mid, out, 1))
                for mid, out in [(64, 64), (128, 80)]
            )
            for c in (4 * w, 8 * w, 16 * w)
        )
        grids = [
            (torch.cartesian_prod(*[torch.arange(640 // s) + 0.5] * 2).flip(1), s)
            for s in (8, 16, 32)
        ]
        self.register_buffer("centres", torch.cat([g for g, _ in grids]).T.contiguous())
        self.register_buffer(
            "strides", torch.cat([torch.full((len(g),), float(s)) for g, s in grids])
        )
        self.register_buffer("bins", torch.arange(16.0).view(1, 16, 1, 1))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        fine = self.stages[0](self.stem(x))
        middle = self.stages[1](fine)
        pooled = [self.narrow(self.stages[2](middle))]
        for _ in range(3):
            pooled.append(functional.max_pool2d(pooled[-1], 5, 1, 2))
        coarse = self.widen(torch.cat(pooled, 1))
        middle = self.neck[0](
            torch.cat([functional.interpolate(coarse, scale_factor=2.0), middle], 1)
        )
        fine = self.neck[1](torch.cat([functional.interpolate(middle, scale_factor=2.0), fine], 1))
        middle = self.neck[2](torch.cat([self.down[0](fine), middle], 1))
        coarse = self.neck[3](torch.cat([self.down[1](middle), coarse], 1))
        levels = [
            torch.cat([part(level) for part in head], 1).flatten(2)
            for level, head in zip((fine, middle, coarse), self.heads, strict=True)
        ]
        sides, scores = torch.cat(levels, 2).split([64, 80], 1)
        sides = functional.conv2d(
            sides.view(-1, 4, 16, 8400).transpose(1, 2).softmax(1), self.bins
        ).view(-1, 4, 8400)
        near, far = sides.chunk(2, 1)
        return torch.cat(
            [self.centres - near, self.centres + far], 1
        ) * self.strides, scores.sigmoid()


class DenseBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Conv2d(64 + 32 * i, 64 if i == 4 else 32, 3, 1, 1) for i in range(5)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = [x]
        for layer in self.layers[:-1]:
            parts.append(functional.leaky_relu(layer(torch.cat(parts, 1)), 0.2))
        return x + 0.2 * self.layers[-1](torch.cat(parts, 1))


class Upscaler(nn.Module):
    """Four-times super-resolution from dense blocks, as in the six-block Real-ESRGAN."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = nn.Conv2d(3, 64, 3, 1, 1), nn.Conv2d(64, 3, 3, 1, 1)
        self.groups = nn.ModuleList(
            nn.Sequential(*[DenseBlock() for _ in range(3)]) for _ in range(6)
        )
        self.tail = nn.ModuleList(nn.Conv2d(64, 64, 3, 1, 1) for _ in range(4))

    def forward(self, x: Tensor) -> Tensor:
        x = y = self.first(x)
        for group in self.groups:
            y = y + 0.2 * group(y)
        x = x + self.tail[0](y)
        for layer in self.tail[1:3]:
            x = functional.leaky_relu(layer(functional.interpolate(x, scale_factor=2.0)), 0.2)
        return self.last(functional.leaky_relu(self.tail[3](x), 0.2))


class TextReader(nn.Module):
    """Convolutions and a two-layer bidirectional LSTM over 80 columns, as in CRNN."""

    def __init__(self) -> None:
        super().__init__()
        layers = []
        for before, after, pool in [
            (1, 64, 2),
            (64, 128, 2),
            (128, 256, (2, 1)),
            (256, 256, (2, 1)),
            (256, 512, (2, 1)),
        ]:
            layers += [
                nn.Conv2d(before, after, 3, 1, 1),
                nn.BatchNorm2d(after),
                nn.ReLU(),
                nn.MaxPool2d(pool),
            ]
        self.trunk = nn.Sequential(*layers)
        self.lstm, self.letters = nn.LSTM(512, 256, 2, bidirectional=True), nn.Linear(512, 97)

    def forward(self, x: Tensor) -> Tensor:
        return self.letters(
            self.lstm(self.trunk(x).flatten(1, 2).permute(2, 0, 1))[0].transpose(0, 1)
        )


class Segmenter3d(nn.Module):
    """A 3-D U-Net with instance normalization, as nnU-Net builds it."""

    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256, 320)) -> None:
        super().__init__()

        def pair(before: int, after: int, stride: int = 1) -> nn.Module:
            return nn.Sequential(
                *[
                    layer
                    for a, s in [(before, stride), (after, 1)]
                    for layer in (
                        nn.Conv3d(a, after, 3, s, 1),
                        nn.InstanceNorm3d(after, affine=True),
                        nn.LeakyReLU(),
                    )
                ]
            )

        steps = list(pairwise(widths))
        self.first, self.last = pair(1, widths[0]), nn.Conv3d(widths[0], 3, 1)
        self.down = nn.ModuleList(pair(a, b, 2) for a, b in steps)
        self.up = nn.ModuleList(
            nn.ModuleList([nn.ConvTranspose3d(b, a, 2, 2), pair(2 * a, a)]) for a, b in steps[::-1]
        )

    def forward(self, x: Tensor) -> Tensor:
        x, skips = self.first(x), []
        for down in self.down:
            skips.append(x)
            x = down(x)
        for grow, mix in self.up:
            x = mix(torch.cat([grow(x), skips.pop()], 1))
        return self.last(x)


class GraphNetwork(nn.Module):
    """Three rounds of message passing: gather along edges, and add into nodes."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(256, 128) for _ in range(3))

    def forward(self, x: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
        for layer in self.layers:
            heard = torch.zeros_like(x).scatter_add(0, targets[:, None].expand(-1, 128), x[sources])
            x = functional.relu(layer(torch.cat([x, heard * 0.1], 1)))
        return x


def sd_unet() -> Network:
    import diffusers

    model = diffusers.UNet2DConditionModel(sample_size=64, cross_attention_dim=768)
    inputs = {
        "sample": torch.randn(2, 4, 64, 64),
        "timestep": torch.tensor([500.0] * 2),
        "text": torch.randn(2, 77, 768),
    }
    return Network(Call(model, lambda m, *x: m(*x).sample), inputs)


def sdxl_unet() -> Network:
    """One step without guidance on a 1024-pixel image."""
    import diffusers

    model = diffusers.UNet2DConditionModel(
        sample_size=128,
        block_out_channels=(320, 640, 1280),
        transformer_layers_per_block=(1, 2, 10),
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
        attention_head_dim=(5, 10, 20),
        cross_attention_dim=2048,
        use_linear_projection=True,
        addition_embed_type="text_time",
        addition_time_embed_dim=256,
        projection_class_embeddings_input_dim=2816,
    )
    inputs = {
        "sample": torch.randn(1, 4, 128, 128),
        "timestep": torch.tensor([500.0]),
        "text": torch.randn(1, 77, 2048),
        "pooled": torch.randn(1, 1280),
        "sizes": torch.tensor([[1024.0, 1024, 0, 0, 1024, 1024]]),
    }
    return Network(
        Call(
            model,
            lambda m, *x: (
                m(*x[:3], added_cond_kwargs={"text_embeds": x[3], "time_ids": x[4]}).sample
            ),
        ),
        inputs,
    )


def sd_vae_decoder() -> Network:
    import diffusers

    model = diffusers.AutoencoderKL(
        block_out_channels=(128, 256, 512, 512),
        layers_per_block=2,
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
    )
    return Network(model.decoder, {"latent": torch.randn(1, 4, 64, 64)})


def sd3_blocks() -> Network:
    """Six of Stable Diffusion 3 Medium's 24 blocks, on a 1024-pixel image."""
    import diffusers

    model = diffusers.SD3Transformer2DModel(
        num_layers=6, num_attention_heads=24, caption_projection_dim=1536
    )
    inputs = {
        "sample": torch.randn(1, 16, 128, 128),
        "text": torch.randn(1, 154, 4096),
        "pooled": torch.randn(1, 2048),
        "timestep": torch.tensor([500.0]),
    }
    return Network(Call(model, lambda m, *x: m(*x).sample), inputs)


def sam_encoder() -> Network:
    import transformers

    model = transformers.SamVisionModel(transformers.SamVisionConfig(initializer_range=0.02))
    return Network(Call(model, lambda m, x: m(x).last_hidden_state), image(1024))


def rt_detr() -> Network:
    import transformers

    model = transformers.RTDetrForObjectDetection(
        transformers.RTDetrConfig(num_labels=80, disable_custom_kernels=True)
    )

    def call(m: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        found = m(x)
        return found.logits, found.pred_boxes

    return Network(Call(model, call), image(640), ("logits", "boxes"))


def modernbert() -> Network:
    import transformers

    model = transformers.ModernBertModel(transformers.ModernBertConfig())
    call = Call(model, lambda m, ids, mask: m(input_ids=ids, attention_mask=mask).last_hidden_state)
    return Network(call, tokens(8, 512), dynamo=True)


def vocoder() -> Network:
    import transformers

    return Network(
        transformers.SpeechT5HifiGan(transformers.SpeechT5HifiGanConfig(initializer_range=0.03)),
        {"spectrogram": torch.randn(1, 400, 80)},
    )


def wav2vec2() -> Network:
    import transformers

    model = transformers.Wav2Vec2ForCTC(
        transformers.Wav2Vec2Config(layerdrop=0.0, mask_time_prob=0.0)
    )
    return Network(Call(model, lambda m, x: m(x).logits), {"audio": torch.randn(1, 160000)})


def graph_network(nodes: int = 50000, edges: int = 500000) -> Network:
    return Network(
        GraphNetwork(),
        {
            "nodes": torch.randn(nodes, 128),
            "sources": torch.randint(0, nodes, (edges,)),
            "targets": torch.randint(0, nodes, (edges,)),
        },
    )


NETWORKS: dict[str, Callable[[], Network]] = {
    "yolo": lambda: Network(Yolo(), image(640), ("boxes", "scores")),
    "rt_detr": rt_detr,
    "sam_encoder": sam_encoder,
    "upscaler": lambda: Network(Upscaler(), image(256)),
    "segmenter3d": lambda: Network(Segmenter3d(), {"volume": torch.randn(1, 1, 128, 128, 128)}),
    "sd_unet": sd_unet,
    "sd_vae_decoder": sd_vae_decoder,
    "sd3_blocks": sd3_blocks,
    "modernbert": modernbert,
    "vocoder": vocoder,
    "wav2vec2": wav2vec2,
    "text_reader": lambda: Network(TextReader(), {"line": torch.randn(8, 1, 32, 320)}),
    "graph_network": graph_network,
    "sdxl_unet": sdxl_unet,
}
