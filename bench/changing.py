"""Times `Session.run` on the wall clock while shapes and counts change, as behind a server.

Each case starts with no compiled kernels and no tuning results.
"""

import argparse
import io
import os
import statistics
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx.parser
import torch
import torchvision

import tenon
import zoo

Feed = Mapping[str, Any]
Rows = Iterator[tuple[str, float]]

HEAD = """<ir_version: 8, opset_import: ["": 17]>
head (float[1, 8400, 4] corners, float[1, 80, 8400] logits, float[1] bias) => ({outputs}) {{
  boxes = Relu(corners)
  shifted = Add(logits, bias)
  scores = Sigmoid(shifted)
  {rest}
}}"""
SUPPRESSION = """most = Constant<value_ints = [100]>()
  overlap = Constant<value_floats = [0.5]>()
  least = Constant<value_floats = [0.25]>()
  last = Constant<value_int = 2>()
  kept = NonMaxSuppression(boxes, scores, most, overlap, least)
  places = Gather<axis = 1>(kept, last)
  kept_boxes = Gather<axis = 1>(boxes, places)
  kept_scores = GatherND(scores, kept)"""


def median_milliseconds(session: tenon.Session, feeds: Sequence[Feed]) -> float:
    times = []
    for feed in feeds:
        start = time.perf_counter()
        session.run(feed)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def bert(device: str) -> Rows:
    def tokens(*shape: int) -> Feed:
        ones = torch.ones(shape, dtype=torch.int64, device=device)
        return {"input_ids": ones, "attention_mask": ones}

    def open_for(hint: Any) -> tenon.Session:
        return tenon.build(model, "fp16", dict.fromkeys(tokens(1, 1), hint)).session(device)

    model, first = zoo.model_path("bert_base", zoo.FOLDER), tokens(1, 8)
    start = time.perf_counter()
    ranged = open_for(((1, 1), (1, 8), (32, 512)))
    ranged.run(first)
    yield "bert_base in a range, from its model to a result", 1000 * (time.perf_counter() - start)
    shapes = np.random.default_rng(0).integers((1, 8), (9, 257), (200, 2))
    feeds, large = [tokens(*shape) for shape in shapes.tolist()], [tokens(32, 128)] * 9
    yield "bert_base, new shapes", median_milliseconds(ranged, feeds)
    repeated = (median_milliseconds(ranged, [feed] * 5) for feed in feeds)
    yield "bert_base, repeated shapes", statistics.median(repeated)
    yield "bert_base at 32x128, in a range", median_milliseconds(ranged, large)
    yield "bert_base at 32x128 alone", median_milliseconds(open_for((32, 128)), large)


def resnet50(device: str) -> Rows:
    def open_for(hint: Any) -> tenon.Session:
        return tenon.build(model, "fp16", {"input": hint}).session(device)

    model, one, many = zoo.model_path("resnet50", zoo.FOLDER), (1, 3, 224, 224), (32, 3, 224, 224)
    first, large = ({"input": torch.randn(shape, device=device)} for shape in (one, many))
    start = time.perf_counter()
    ranged = open_for((one, one, many))
    ranged.run(first)
    yield "resnet50 in a range, from its model to a result", 1000 * (time.perf_counter() - start)
    yield "resnet50 at 32, in a range", median_milliseconds(ranged, [large] * 19)
    yield "resnet50 at 32 alone", median_milliseconds(open_for(many), [large] * 19)


def head(device: str) -> Rows:
    torch.manual_seed(0)
    starts = 600 * torch.rand(1, 8400, 2)
    corners = torch.cat([starts, starts + 10 + 80 * torch.rand(1, 8400, 2)], 2).to(device)
    logits = torch.randn(1, 80, 8400).to(device)
    # The bias decides how many scores pass the threshold.
    biases = torch.empty(100, 1).uniform_(-5.3, -4).to(device)
    feeds = [{"corners": corners, "logits": logits, "bias": bias.clone()} for bias in biases]
    for title, outputs, rest in [
        ("a detector's head", "boxes, scores", ""),
        ("the head with NonMaxSuppression", "kept_boxes, kept_scores, kept", SUPPRESSION),
    ]:
        model = onnx.parser.parse_model(HEAD.format(outputs=outputs, rest=rest))
        yield title, median_milliseconds(tenon.build(model, "fp16").session(device), feeds)


def mask_rcnn(device: str) -> Rows:
    torch.manual_seed(0)
    network = torchvision.models.detection.maskrcnn_resnet50_fpn(
        weights_backbone=None, num_classes=3, box_score_thresh=0.36
    ).eval()
    blurs = (torch.rand(1, 3, size, size) for size in range(6, 36))
    images = [torch.nn.functional.interpolate(blur, (800, 800))[0] for blur in blurs]
    file = io.BytesIO()
    with torch.no_grad():
        # With one image's statistics, random weights give scores that differ from box to box.
        for norm in network.modules():
            if isinstance(norm, torch.nn.BatchNorm2d):
                norm.train().momentum = 1.0
                norm.weight.fill_(0.4)
        network([images[9]])
        torch.onnx.export(
            network.eval(),
            ([images[9]],),
            file,
            input_names=["image"],
            dynamo=False,
            opset_version=17,
        )
    session = tenon.build(file.getvalue(), "fp16").session(device)
    feeds = [{"image": image.to(device)} for image in images]
    yield "Mask R-CNN, new images", median_milliseconds(session, feeds)


def main() -> None:
    cases = {case.__name__: case for case in (bert, resnet50, head, mask_rcnn)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda"])
    arguments = parser.parse_args()
    print("| case | ms |\n| --- | --- |")
    for name in arguments.cases:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["TENON_CACHE_DIR"] = cache
            for title, milliseconds in cases[name](arguments.device):
                print(f"| {title} | {milliseconds:,.2f} |", flush=True)


if __name__ == "__main__":
    main()
