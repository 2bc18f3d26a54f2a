"""What the definitions of the networks and operators in PyTorch share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn


@dataclass
class Network:
    module: nn.Module
    inputs: dict[str, Tensor]
    outputs: tuple[str, ...] = ("output",)
    #: Whether it needs the newer exporter.
    dynamo: bool = False


class Call(nn.Module):
    """Gives a library's model positional inputs and plain outputs."""

    def __init__(self, model: nn.Module | None, call: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs: Tensor) -> Any:
        return self.call(self.model, *inputs)


def make(definition: Callable[[], Network]) -> Network:
    """The same weights and inputs each time, with batch norms calibrated on those inputs."""
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    network = definition()
    batch_norms = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
    norms = [part for part in network.module.eval().modules() if isinstance(part, batch_norms)]
    for norm in norms:
        norm.train().momentum = 1.0
        norm.weight.uniform_(0.3, 0.6)
        norm.bias.normal_(0.25, 0.1)
    if norms:
        network.module(*network.inputs.values())
    network.module.eval().requires_grad_(False)
    return network
