"""The benchmark networks in PyTorch, for the peer. The files in zoo/ are their ONNX exports."""

from collections.abc import Callable
from itertools import pairwise

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional


def _block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
    )


class Matting(nn.Module):
    """A U-Net from a 720p frame and a coarse segmentation to a mask."""

    def __init__(self) -> None:
        super().__init__()
        levels = list(pairwise((32, 64, 128, 256)))
        self.stem = _block(4, 32)
        self.down = nn.ModuleList(
            nn.Sequential(_block(fine, coarse, 2), _block(coarse, coarse))
            for fine, coarse in levels
        )
        self.up = nn.ModuleList(_block(fine + coarse, fine) for fine, coarse in reversed(levels))
        self.head = nn.Conv2d(32, 1, 3, 1, 1)

    def forward(self, image: Tensor, segmentation: Tensor) -> Tensor:
        features = [self.stem(torch.cat([image, segmentation], 1))]
        for down in self.down:
            features.append(down(features[-1]))
        x = features.pop()
        for up in self.up:
            doubled = functional.interpolate(x, scale_factor=2.0, mode="bilinear")
            x = up(torch.cat([doubled, features.pop()], 1))
        return torch.sigmoid(self.head(x))


class Detector(nn.Module):
    """ResNet-18 at stride 16, with a head for coverage and one for boxes."""

    def __init__(self) -> None:
        super().__init__()
        resnet = torchvision.models.resnet18()
        self.trunk = nn.Sequential(
            resnet.conv1,
            resnet.bn1,
            resnet.relu,
            resnet.layer1,
            resnet.layer2,
            resnet.layer3,
            resnet.layer4,
        )
        self.coverage = nn.Conv2d(512, 3, 1)
        self.boxes = nn.Conv2d(512, 12, 1)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        features = self.trunk(image)
        return torch.sigmoid(self.coverage(features)), self.boxes(features)


class Denoiser3d(nn.Module):
    """A residual encoder-decoder for CT volumes."""

    def __init__(self) -> None:
        super().__init__()
        hidden = [
            nn.Conv3d(1, 32, 3),
            *(nn.Conv3d(32, 32, 3) for _ in range(3)),
            *(nn.ConvTranspose3d(32, 32, 3) for _ in range(3)),
        ]
        self.body = nn.Sequential(
            *(nn.Sequential(layer, nn.LeakyReLU(0.2)) for layer in hidden),
            nn.ConvTranspose3d(32, 1, 3),
        )

    def forward(self, volume: Tensor) -> Tensor:
        return functional.relu(volume + self.body(volume))


class Bert(nn.Module):
    def __init__(self) -> None:
        import transformers

        super().__init__()
        self.model = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.model(input_ids=ids, attention_mask=mask).last_hidden_state


class WhisperEncoder(nn.Module):
    def __init__(self) -> None:
        import transformers

        super().__init__()
        self.model = transformers.WhisperModel(transformers.WhisperConfig()).encoder

    def forward(self, features: Tensor) -> Tensor:
        return self.model(features).last_hidden_state


def _vit() -> nn.Module:
    import timm

    return timm.create_model("vit_base_patch16_224")


NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "resnet50": torchvision.models.resnet50,
    "efficientnet_b0": torchvision.models.efficientnet_b0,
    "vit_b16": _vit,
    "bert_base": Bert,
    "matting": Matting,
    "detector": Detector,
    "denoiser3d": Denoiser3d,
    "inception_v3": lambda: torchvision.models.inception_v3(aux_logits=False, init_weights=False),
    "regnet_y_1_6gf": torchvision.models.regnet_y_1_6gf,
    "whisper_tiny_encoder": WhisperEncoder,
}
