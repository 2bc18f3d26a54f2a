"""Single operators in PyTorch, at the sizes that real networks give them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn, randn
from torch.nn import functional

from wide.modules import Call, Network

#: These wait for the host, so PyTorch cannot capture them in a CUDA graph.
WAITING = {"nonzero", "masked_select", "unique", "nms", "roi_align"}


def index(limit: int, *shape: int) -> Tensor:
    return torch.randint(0, limit, shape)


def in_float16(module: nn.Module, inputs: tuple[Tensor, ...]) -> Network:
    halves = [x.half() if x.is_floating_point() else x for x in inputs]
    return Network(module.half(), {f"x{number}": x for number, x in enumerate(halves)})


def layer(module: nn.Module, *inputs: Tensor) -> Network:
    return in_float16(
        Call(module, lambda m, *x: out[0] if isinstance(out := m(*x), tuple) else out), inputs
    )


def call(function: Callable[..., Tensor], *inputs: Tensor) -> Network:
    return in_float16(Call(None, lambda _, *x: function(*x)), inputs)


def attention(
    batch: int, heads: int, queries: int, keys: int, size: int, **options: Any
) -> Network:
    return call(
        lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, **options),
        *(randn(batch, heads, length, size) for length in (queries, keys, keys)),
    )


def assign(x: Tensor, part: Tensor) -> Tensor:
    x = x.clone()
    x[:, :32] = part
    return x


def boxes(count: int) -> Tensor:
    corners = torch.rand(count, 2) * 600
    return torch.cat([corners, corners + 10 + torch.rand(count, 2) * 80], 1)


def detection_operators() -> Any:
    """Importing torchvision takes seconds, and only two operators need it."""
    import torchvision

    return torchvision.ops


NETWORKS: dict[str, Callable[[], Network]] = {
    "sum_all": lambda: call(lambda x: x.mean().view(1), randn(16, 1024, 1024) + 1),
    "sum_columns": lambda: call(lambda x: x.mean(0), randn(65536, 256) + 1),
    "max_few_rows": lambda: call(lambda x: x.amax(1), randn(4, 4000000)),
    "global_pool_large": lambda: call(
        lambda x: functional.adaptive_avg_pool2d(x, 1), randn(1, 32, 720, 1280) + 1
    ),
    "argmax_channels": lambda: call(lambda x: x.argmax(1), randn(1, 19, 1024, 1024)),
    "argmax_words": lambda: call(lambda x: x.argmax(1), randn(1, 152064)),
    "softmax_words": lambda: call(lambda x: x.softmax(1), randn(2, 152064)),
    "softmax_channels": lambda: call(lambda x: x.softmax(1), randn(1, 150, 256, 256)),
    "layer_norm_image": lambda: call(
        lambda x: functional.layer_norm(x, x.shape[1:]), randn(2, 64, 256, 256)
    ),
    "group_norm": lambda: layer(nn.GroupNorm(32, 128), randn(1, 128, 512, 512)),
    "instance_norm": lambda: layer(nn.InstanceNorm2d(32, affine=True), randn(1, 32, 720, 1280)),
    "cumsum_long": lambda: call(lambda x: x.cumsum(0), index(3, 4000000)),
    "cumsum_columns": lambda: call(lambda x: x.cumsum(1), randn(8, 512, 512)),
    "topk_words": lambda: call(lambda x: x.topk(50)[0], randn(8, 152064)),
    "topk_scores": lambda: call(lambda x: x.topk(300)[0], randn(1, 672000)),
    "topk_neighbours": lambda: call(lambda x: x.topk(20)[0], randn(8, 2048, 2048)),
    "sort_long": lambda: call(lambda x: x.sort()[0], randn(1000000)),
    "nonzero": lambda: call(lambda x: (x > 1).nonzero(), randn(1024, 1024)),
    "masked_select": lambda: call(lambda x: x[x[:, 0] > 1], randn(200000, 16)),
    "unique": lambda: call(lambda x: x.unique(), index(50000, 1000000)),
    "nms": lambda: call(
        lambda b, s: detection_operators().nms(b.float(), s.float(), 0.5),
        boxes(2000),
        torch.randperm(2000).float(),
    ),
    "roi_align": lambda: call(
        lambda x, b: detection_operators().roi_align(x.float(), [b.float()], 7, 0.25, 2),
        randn(1, 256, 200, 200),
        boxes(1000),
    ),
    "embedding": lambda: layer(nn.Embedding(50000, 1024), index(50000, 32, 512)),
    "embedding_sum": lambda: call(
        lambda t, i: t[i].sum(1), randn(200000, 64), index(200000, 4096, 80)
    ),
    "gather_elements": lambda: call(
        lambda x, i: x.gather(2, i), randn(32, 512, 512), index(512, 32, 512, 512)
    ),
    "scatter_add_rows": lambda: call(
        lambda x, i, u: x.scatter_add(0, i[:, None].expand(-1, 64), u),
        randn(20000, 64),
        index(20000, 200000),
        randn(200000, 64),
    ),
    "scatter_pillars": lambda: call(
        lambda x, i, u: x.index_put((i,), u),
        randn(214272, 64),
        torch.randperm(214272)[:12000],
        randn(12000, 64),
    ),
    "slice_assign": lambda: call(assign, randn(4, 64, 128, 128), randn(4, 32, 128, 128)),
    "grid_sample": lambda: call(
        lambda x, g: functional.grid_sample(x, g, align_corners=False),
        randn(1, 64, 256, 448),
        randn(1, 256, 448, 2).tanh(),
    ),
    "resize_bilinear": lambda: call(
        lambda x: functional.interpolate(x, (1024, 1024), mode="bilinear"), randn(1, 19, 128, 128)
    ),
    "resize_bicubic": lambda: call(
        lambda x: functional.interpolate(x, (1080, 1920), mode="bicubic"), randn(1, 3, 540, 960)
    ),
    "resize_trilinear": lambda: call(
        lambda x: functional.interpolate(x, scale_factor=2.0, mode="trilinear"),
        randn(1, 16, 64, 64, 64),
    ),
    "pixel_shuffle": lambda: call(lambda x: functional.pixel_shuffle(x, 4), randn(1, 48, 540, 960)),
    "pad_reflect": lambda: call(
        lambda x: functional.pad(x, (3, 3, 3, 3), "reflect"), randn(1, 64, 512, 512)
    ),
    "transpose": lambda: call(lambda x: x.T.contiguous(), randn(4096, 4097)),
    "unfold": lambda: call(lambda x: functional.unfold(x, 3, padding=1), randn(1, 64, 128, 128)),
    "max_pool_wide": lambda: call(
        lambda x: functional.max_pool2d(x, 13, 1, 6), randn(8, 512, 20, 20)
    ),
    "average_pool_wide": lambda: call(
        lambda x: functional.avg_pool2d(x, 32), randn(1, 512, 64, 64) + 1
    ),
    "conv_3x3": lambda: layer(nn.Conv2d(256, 256, 3, 1, 1), randn(8, 256, 64, 64)),
    "conv_odd_channels": lambda: layer(nn.Conv2d(58, 58, 3, 1, 1), randn(32, 58, 56, 56)),
    "conv_grouped": lambda: layer(nn.Conv2d(256, 256, 3, 1, 1, groups=64), randn(32, 256, 56, 56)),
    "conv_depthwise_31": lambda: layer(
        nn.Conv2d(256, 256, 31, 1, 15, groups=256), randn(8, 256, 28, 28)
    ),
    "conv_depthwise_3d": lambda: layer(
        nn.Conv3d(96, 96, 3, 1, 1, groups=96), randn(2, 96, 16, 56, 56)
    ),
    "conv_dilated": lambda: layer(nn.Conv2d(2048, 256, 3, 1, 24, 24), randn(1, 2048, 64, 64)),
    "conv_filter_bank": lambda: layer(nn.Conv1d(1, 514, 512, 160), randn(8, 1, 160000)),
    "conv_9x9_to_rgb": lambda: layer(nn.Conv2d(32, 3, 9, 1, 4), randn(1, 32, 720, 1280)),
    "conv_computed_filters": lambda: call(
        lambda x, w: functional.conv2d(x, w * 0.02, padding=1),
        randn(1, 256, 128, 128),
        randn(256, 256, 3, 3),
    ),
    "deconv_4x4": lambda: layer(nn.ConvTranspose2d(256, 128, 4, 2, 1), randn(8, 256, 64, 64)),
    "deconv_depthwise": lambda: layer(
        nn.ConvTranspose2d(64, 64, 8, 4, 2, groups=64), randn(1, 64, 128, 128)
    ),
    "product_large": lambda: layer(nn.Linear(4096, 4096), randn(4096, 4096)),
    "product_one_row": lambda: layer(nn.Linear(4096, 14336), randn(1, 4096)),
    "product_eight_rows": lambda: layer(nn.Linear(4096, 14336), randn(8, 4096)),
    "product_odd": lambda: layer(nn.Linear(1001, 50257), randn(257, 1001)),
    "product_deep": lambda: call(lambda x: x.transpose(1, 2) @ x, randn(1, 262144, 64) / 16),
    "product_many_small": lambda: call(torch.bmm, randn(100000, 4, 4), randn(100000, 4, 4)),
    "product_interactions": lambda: call(lambda x: x @ x.transpose(1, 2), randn(4096, 27, 128)),
    "attention_long": lambda: attention(1, 24, 4096, 4096, 128),
    "attention_causal": lambda: attention(1, 32, 4096, 4096, 128, is_causal=True),
    "attention_head_32": lambda: attention(8, 8, 1024, 1024, 32),
    "attention_head_256": lambda: attention(1, 8, 2048, 2048, 256),
    "attention_head_512": lambda: attention(1, 1, 4096, 4096, 512),
    "attention_one_query": lambda: attention(1, 32, 1, 16384, 128),
    "attention_few_keys": lambda: attention(2, 8, 4096, 77, 40),
    "lstm": lambda: layer(nn.LSTM(256, 256), randn(500, 1, 256)),
    "lstm_batch": lambda: layer(nn.LSTM(1024, 1024), randn(100, 64, 1024)),
    "stft": lambda: call(
        lambda x: torch.stft(x.float(), 1024, 256, center=False, return_complex=False),
        randn(1, 480000),
    ),
}
