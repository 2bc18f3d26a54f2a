"""Networks of kinds that neither the zoo nor the wide networks have, added after the tuning."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from wide.modules import Call, Network


def perceptron(*widths: int) -> nn.Sequential:
    return nn.Sequential(*(nn.Sequential(nn.Linear(a, b), nn.ReLU()) for a, b in pairwise(widths)))


class Recommender(nn.Module):
    """DLRM: 26 tables of embeddings, the dot products of all pairs, and two perceptrons."""

    def __init__(self, rows: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(rows, 128) for _ in range(26))
        self.bottom = perceptron(13, 512, 256, 128)
        self.top = nn.Sequential(perceptron(479, 1024, 1024, 512, 256), nn.Linear(256, 1))
        first, second = torch.tril_indices(27, 27, -1)
        self.register_buffer("pairs", first * 27 + second)

    def forward(self, numbers: Tensor, categories: Tensor) -> Tensor:
        dense = self.bottom(numbers)
        bags = [table(categories[:, index]).mean(1) for index, table in enumerate(self.tables)]
        features = torch.stack([dense, *bags], 1)
        products = (features @ features.transpose(1, 2)).flatten(1)[:, self.pairs]
        return self.top(torch.cat([dense, products], 1))


class OpticalFlow(nn.Module):
    """RAFT with six updates: all-pairs correlation, look-ups in it, and a convolutional GRU."""

    def __init__(self, height: int, width: int) -> None:
        import torchvision

        super().__init__()
        self.raft = torchvision.models.optical_flow.raft_large()
        for part in self.raft.update_block.modules():
            if isinstance(part, nn.Conv2d):
                part.reset_parameters()
        places = torch.meshgrid(torch.arange(width // 8), torch.arange(height // 8), indexing="xy")
        self.register_buffer("places", torch.stack(places).float()[None])
        self.register_buffer("sides", torch.tensor([width / 8, height / 8]))
        self.register_buffer(
            "near", torch.cartesian_prod(*[torch.arange(-4.0, 5)] * 2).view(9, 9, 2)
        )

    def look_up(self, pyramid: list[Tensor], flow: Tensor) -> Tensor:
        centres = (self.places + flow + 0.5).permute(0, 2, 3, 1).reshape(-1, 1, 1, 2)
        samples = [
            functional.grid_sample(
                volume, (centres + self.near * 2**level) * 2 / self.sides - 1, align_corners=False
            ).reshape(1, *self.places.shape[2:], 81)
            for level, volume in enumerate(pyramid)
        ]
        return torch.cat(samples, 3).permute(0, 3, 1, 2)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        sides = self.places.shape[2:]
        here, there = self.raft.feature_encoder(torch.cat([first, second])).flatten(2).chunk(2)
        pyramid = [(here.transpose(1, 2) @ there / 16).view(-1, 1, *sides)]
        for _ in range(3):
            pyramid.append(functional.avg_pool2d(pyramid[-1], 2))
        state, context = self.raft.context_encoder(first).chunk(2, 1)
        state, context, flow = state.tanh(), context.relu(), torch.zeros_like(self.places)
        for _ in range(6):
            state, change = self.raft.update_block(
                state, context, self.look_up(pyramid, flow), flow
            )
            flow = flow + change
        shares = self.raft.mask_predictor(state).view(1, 1, 9, 64, *sides).softmax(2)
        neighbours = functional.unfold(8 * flow, 3, padding=1).view(1, 2, 9, 1, *sides)
        return functional.pixel_shuffle((shares * neighbours).sum(2).reshape(1, 128, *sides), 8)


class PointCloud(nn.Module):
    """DGCNN: four times, each point finds its 20 nearest, and convolves the edges to them."""

    def __init__(self) -> None:
        super().__init__()
        self.edges = nn.ModuleList(
            nn.Sequential(nn.Conv2d(2 * a, b, 1, bias=False), nn.BatchNorm2d(b), nn.LeakyReLU(0.2))
            for a, b in pairwise((3, 64, 64, 128, 256))
        )
        self.mix = nn.Sequential(nn.Conv1d(512, 1024, 1), nn.BatchNorm1d(1024), nn.LeakyReLU(0.2))
        self.head = nn.Sequential(perceptron(2048, 512, 256), nn.Linear(256, 40))

    def forward(self, x: Tensor) -> Tensor:
        batch, _, count = x.shape
        starts = torch.arange(batch, device=x.device).view(-1, 1, 1) * count
        levels = []
        for layer in self.edges:
            points, squares = x.transpose(1, 2), x.square().sum(1, keepdim=True)
            nearest = (2 * points @ x - squares - squares.transpose(1, 2)).topk(20)[1]
            others = points.flatten(0, 1)[nearest + starts]
            own = points[:, :, None].expand_as(others)
            x = layer(torch.cat([others - own, own], 3).permute(0, 3, 1, 2)).amax(3)
            levels.append(x)
        x = self.mix(torch.cat(levels, 1))
        return self.head(torch.cat([x.amax(2), x.mean(2)], 1))


def recommender(batch: int = 8192, rows: int = 50000) -> Network:
    inputs = {"numbers": torch.randn(batch, 13), "categories": torch.randint(rows, (batch, 26, 4))}
    return Network(Recommender(rows), inputs)


def optical_flow(height: int = 384, width: int = 768) -> Network:
    frames = {name: torch.randn(1, 3, height, width) for name in ("first", "second")}
    return Network(OpticalFlow(height, width), frames)


def depth() -> Network:
    """Depth Anything, small: a vision transformer, and a decoder that fuses four of its layers."""
    import transformers

    model = transformers.DepthAnythingForDepthEstimation(transformers.DepthAnythingConfig())
    # The library starts convolutions so small that the last ReLU could leave nothing but zeros.
    for part in model.modules():
        if isinstance(part, nn.Conv2d | nn.ConvTranspose2d):
            part.reset_parameters()
    nn.init.uniform_(model.head.conv3.weight, 0, 0.2)
    call = Call(model, lambda m, x: m(x).predicted_depth)
    return Network(call, {"image": torch.randn(2, 3, 518, 518)})


NETWORKS: dict[str, Callable[[], Network]] = {
    "recommender": recommender,
    "optical_flow": optical_flow,
    "depth": depth,
    "point_cloud": lambda: Network(PointCloud(), {"points": torch.randn(16, 3, 1024)}),
}
