"""Has ultralytics export YOLO11n to an engine, and predict with it. It downloads nothing.

Takes the precision (16 or 8), and "dynamic" or "static". It works in the current folder, and leaves
the inputs and the engine's results there.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from ultralytics import YOLO, settings

SIZE, BATCH = 160, 2
bits, dynamic = int(sys.argv[1]), sys.argv[2] == "dynamic"


def make_dataset():
    random = np.random.default_rng(0)
    for folder in ("images", "labels"):
        Path(folder).mkdir()
    pictures = []
    for index in range(4 * BATCH):
        coarse = Image.fromarray(random.integers(0, 256, (10, 10, 3), np.uint8))
        pictures.append(coarse.resize((SIZE, SIZE)))
        pictures[-1].save(f"images/{index}.png")
        Path(f"labels/{index}.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    Path("data.yaml").write_text(f"path: {Path.cwd()}\ntrain: images\nval: images\nnc: 80\n")
    return torch.from_numpy(np.stack(pictures).transpose(0, 3, 1, 2) / np.float32(255)).contiguous()


def make_model(images):
    """With the statistics of a new model, the signal would fade out after a few layers."""
    torch.manual_seed(0)
    model = YOLO("yolo11n.yaml")
    for module in model.model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
            # SiLU is nearly linear here, so that rounding errors do not grow from layer to layer.
            module.weight.data.fill_(0.5)
            module.bias.data.fill_(1)
    with torch.no_grad():
        model.model.train()(images)
    model.model.eval()
    return model


settings.update(sync=False)
images = make_dataset()
options = {"imgsz": SIZE, "batch": BATCH, "device": 0}
data = {"data": "data.yaml"} if bits == 8 else {}
path = make_model(images).export(format="engine", quantize=bits, dynamic=dynamic, **options, **data)

model = YOLO(path, task="detect")
results = model.predict([f"images/{index}.png" for index in range(BATCH)], conf=1e-6, **options)
assert len(results) == BATCH and all(len(result.boxes) > 0 for result in results)
# A dynamic engine gets a shape that it was neither tuned nor calibrated for.
images = images[:1, :, 32:].contiguous() if dynamic else images[:BATCH]
np.save("images.npy", images.numpy())
with torch.inference_mode():
    np.save("output.npy", model.predictor.model(images.cuda()).float().cpu().numpy())
