"""Tenon's back end in a real Triton server, which TENON_TRITONSERVER names: `make integrations`."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

pytest.importorskip("tritonclient.http")

import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import tenon
from isolation import isolated
from models import ROOT
from served import ACROSS_ROWS, assert_looked_up, lookup, lookup_inputs, parse
from triton_server import GRPC, HTTP, add_model, triton_server

PROGRAM = os.environ.get("TENON_TRITONSERVER")
pytestmark = pytest.mark.skipif(not PROGRAM, reason="needs Triton: make integrations")

ON_CPU = "instance_group { kind: KIND_CPU }"
#: A batch starts only when it is full, so the tests know which requests share a run.
EIGHT_ROWS = "max_batch_size: 8 dynamic_batching { max_queue_delay_microseconds: 600000000 }"


def parameter(key, value):
    return f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}'


@contextmanager
def serving(folder, *flags, **models):
    """Each model is its ONNX bytes or its engine, and its configuration."""
    for name, (model, config) in models.items():
        if isinstance(model, tenon.Engine):
            add_model(folder / "models", name, "model.engine", model.serialize(), config)
        else:
            add_model(folder / "models", name, "model.onnx", model, config)
    with triton_server(PROGRAM, folder / "models", *flags):
        client = Client(tritonclient.http, HTTP, concurrency=8)
        with client.triton:  # The server does not stop while a connection is open.
            yield client


class Client:
    def __init__(self, module, address, **settings):
        self.module, self.triton = module, module.InferenceServerClient(address, **settings)

    def inputs(self, arrays):
        return [
            self.module.InferInput(
                name, array.shape, np_to_triton_dtype(array.dtype)
            ).set_data_from_numpy(array)
            for name, array in arrays.items()
        ]

    def ask(self, model, arrays, **settings):
        return self.triton.infer(model, self.inputs(arrays), **settings)

    def ask_at_once(self, model, requests):
        """Gives each request's result, or its error."""

        def attempt(call):
            try:
                return call()
            except InferenceServerException as error:
                return error

        if self.module is tritonclient.http:
            pending = [self.triton.async_infer(model, self.inputs(arrays)) for arrays in requests]
            return [attempt(request.get_result) for request in pending]
        with ThreadPoolExecutor(len(requests)) as pool:
            return list(pool.map(lambda one: attempt(lambda: self.ask(model, one)), requests))

    def runs(self, model):
        """How many runs there have been of each number of rows."""
        [statistics] = self.triton.get_inference_statistics(model)["model_stats"]
        return {
            row["batch_size"]: row["compute_infer"]["count"] for row in statistics["batch_stats"]
        }


def grpc_client():
    import tritonclient.grpc

    return Client(tritonclient.grpc, GRPC)


@isolated
def test_requests_share_a_run_over_http_and_grpc(tmp_path):
    models = {"onnx": (lookup(), EIGHT_ROWS), "engine": (tenon.build(lookup()), EIGHT_ROWS)}
    requests = [lookup_inputs(seed, rows) for seed, rows in enumerate([1, 3, 2, 1, 1])]
    with serving(tmp_path, **models) as http:
        for model in models:
            for client in (http, grpc_client()):
                for inputs, result in zip(
                    requests, client.ask_at_once(model, requests), strict=True
                ):
                    assert_looked_up(result.as_numpy, inputs)
            assert http.runs(model) == {8: 2}


@isolated
def test_bad_request_fails_alone(tmp_path):
    requests = [lookup_inputs(seed) for seed in range(8)]
    requests[5]["index"][0, 1] = 4
    with serving(tmp_path, model=(lookup(), EIGHT_ROWS)) as http:
        for client in (http, grpc_client()):
            results = client.ask_at_once("model", requests)
            assert "Gather" in str(results[5])
            for place in set(range(8)) - {5}:
                assert_looked_up(results[place].as_numpy, requests[place])


@isolated
def test_rows_that_may_depend_on_each_other_are_not_joined(tmp_path):
    assumed = EIGHT_ROWS + parameter("assume_independent", "true")
    requests = [{"x": np.full((4, 2), value, np.float32)} for value in (0, 1)]
    with serving(tmp_path, apart=(ACROSS_ROWS, EIGHT_ROWS), joined=(ACROSS_ROWS, assumed)) as http:
        for result in http.ask_at_once("apart", requests):
            np.testing.assert_allclose(result.as_numpy("y"), 0.25)
        http.ask_at_once("joined", requests)
        assert (http.runs("apart"), http.runs("joined")) == ({4: 2}, {8: 1})
    assert "'apart' one by one" in (tmp_path / "triton.log").read_text()


@isolated
def test_configuration_is_completed_from_the_model(tmp_path):
    texts = parse("main (string[n] a) => (string[n] y) { y = StringConcat (a, a) }")
    scalar = parse("main (float x) => (float y) { y = Neg (x) }")
    models = {
        "rows": (lookup(), "instance_group { count: 2 kind: KIND_CPU }"),
        "across": (ACROSS_ROWS, ""),
        "texts": (texts, ""),
        "scalar": (scalar, ""),
    }
    with serving(tmp_path, **models) as http:
        config = http.triton.get_model_config("rows")
        assert config["max_batch_size"] == 4 and "dynamic_batching" in config
        assert [port["dims"] for port in config["input"]] == [[-1], [2]]
        assert http.triton.get_model_config("across")["max_batch_size"] == 0

        requests = [lookup_inputs(seed, columns=seed % 3) for seed in range(24)]
        for inputs, result in zip(requests, http.ask_at_once("rows", requests), strict=True):
            assert_looked_up(result.as_numpy, inputs)
        only_y = [tritonclient.http.InferRequestedOutput("y")]
        assert http.ask("rows", requests[1], outputs=only_y).as_numpy("found") is None

        words = np.array([["é".encode()], [b""]], object)
        assert http.ask("texts", {"a": words}).as_numpy("y").tolist() == [["éé".encode()], [b""]]
        assert http.ask("scalar", {"x": np.ones(1, np.float32)}).as_numpy("y").tolist() == [-1]


@isolated
def test_model_that_cannot_be_served_names_the_cause(tmp_path):
    def port(name, kind, dims, role="input"):
        return f'{role} {{ name: "{name}" data_type: TYPE_{kind} dims: {dims} }} '

    sequence = parse("main (float[2] x) => (seq(float[2]) y) { y = SequenceConstruct (x) }")
    causes = {
        'no input "z"': (ACROSS_ROWS, port("z", "FP32", [-1, 2])),
        "is TYPE_FP32 in the model": (ACROSS_ROWS, port("x", "INT32", [-1, 2])),
        "has the shape [-1,2]": (ACROSS_ROWS, port("x", "FP32", [-1, 3])),
        "lacks the model's input 'index'": (lookup(), port("x", "FP32", [-1, 2])),
        "not 'fp17'": (lookup(), parameter("precision", "fp17")),
        "which has its own": (tenon.build(lookup()), parameter("precision", "fp16")),
        "decoupled": (lookup(), "model_transaction_policy { decoupled: true }"),
        "is a sequence": (sequence, ""),
        "model.onnx": (b"<html>", ""),
    }
    models = {f"bad{index}": model for index, model in enumerate(causes.values())}
    with serving(tmp_path, "--exit-on-error=false", good=(lookup(), ""), **models) as http:
        reasons = {
            row["name"]: row.get("reason") for row in http.triton.get_model_repository_index()
        }
        for name, cause in zip(models, causes, strict=True):
            assert cause in reasons[name]
        assert_looked_up(http.ask("good", lookup_inputs(0)).as_numpy, lookup_inputs(0))


@isolated
def test_buffers_may_be_on_the_gpu(gpu, tmp_path):
    import tritonclient.utils.cuda_shared_memory as shared

    model = parse("main (float[n, 2] x) => (float[n, 2] y) { y = Neg (x) }")
    x = np.arange(6, dtype=np.float32).reshape(3, 2)
    regions = {name: shared.create_shared_memory_region(name, x.nbytes, 0) for name in "xy"}
    shared.set_shared_memory_region(regions["x"], [x])
    source = tritonclient.http.InferInput("x", x.shape, "FP32")
    target = tritonclient.http.InferRequestedOutput("y")
    with serving(tmp_path, gpu=(model, ""), cpu=(model, ON_CPU)) as http:
        for (name, region), tensor in zip(regions.items(), (source, target), strict=True):
            http.triton.register_cuda_shared_memory(
                name, shared.get_raw_handle(region), 0, x.nbytes
            )
            tensor.set_shared_memory(name, x.nbytes)
        for name in ("gpu", "cpu"):
            shared.set_shared_memory_region(regions["y"], [np.zeros_like(x)])
            http.triton.infer(name, [source], outputs=[target])
            assert np.array_equal(shared.get_contents_as_numpy(regions["y"], x.dtype, x.shape), -x)


@isolated
def test_example(tmp_path):
    example = [sys.executable, ROOT / "examples" / "triton_client.py"]
    subprocess.run([*example, "write", tmp_path / "models"], check=True)
    with triton_server(PROGRAM, tmp_path / "models"):
        assert subprocess.check_output([*example, "ask", GRPC], text=True) == "[[0.0, 0.0, 2.0]]\n"
