"""`torch.compile(backend="tenon")`. `make integrations` installs PyTorch and runs these."""

import runpy
from unittest import mock

import pytest

import tenon
from models import ROOT

torch = pytest.importorskip("torch", reason="needs PyTorch: make integrations")
pytest.importorskip("onnxscript")
nn = torch.nn


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def builds(monkeypatch):
    """The engines that have been built."""
    engines = []

    def build(*arguments):
        engines.append(tenon.build(*arguments))
        return engines[-1]

    monkeypatch.setattr("tenon.torch._runner.build", build)
    return engines


def compiled(function, **settings):
    return torch.compile(function, backend="tenon", **{"fullgraph": True} | settings)


def assert_same(function, fast, *inputs):
    """Also in what it writes to its inputs."""
    copies = [x.clone() if isinstance(x, torch.Tensor) else x for x in inputs]
    torch.testing.assert_close(fast(*inputs), function(*copies), rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(list(inputs), copies)


def test_one_engine_serves_all_dynamic_shapes(device, builds):
    module = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(2))
    module = module.eval().to(device)
    fast = compiled(module, dynamic=True)
    for shape in [(2, 3, 9, 8), (5, 3, 6, 11), (4, 3, 20, 7)]:
        assert_same(module, fast, torch.randn(shape, device=device))
    [engine] = builds
    assert len(engine.inputs) == 1


@pytest.mark.parametrize(("activation", "norm_first"), [("relu", False), ("gelu", True)])
def test_transformer_layer(activation, norm_first, device):
    layer = nn.TransformerEncoderLayer(
        32, 4, 64, activation=activation, batch_first=True, norm_first=norm_first
    )
    layer = layer.eval().to(device)
    for parameter in layer.parameters():
        parameter += torch.randn_like(parameter) / 10

    def function(x, padding):
        y = layer(layer(x), src_key_padding_mask=padding)
        return layer.self_attn(y, y, y, key_padding_mask=padding)

    def exact(x, padding):
        """On a GPU, PyTorch's fused layer approximates the Gelu."""
        with mock.patch("torch.backends.mha.get_fastpath_enabled", return_value=False):
            return function(x, padding)

    padding = torch.arange(5, device=device) >= torch.tensor([[5], [3]], device=device)
    assert_same(exact, compiled(function), torch.randn(2, 5, 32, device=device), padding)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64", "int64", "uint8", "bool"])
def test_types_and_strides(dtype, device):
    def function(x):
        return torch.cat([x, x.flip(0)]), x.sum()

    x = torch.arange(6, device=device).to(getattr(torch, dtype)).reshape(2, 3).t()
    assert_same(function, compiled(function), x)


def test_numbers_that_change_between_calls(builds):
    def function(x, count, factor):
        return x.repeat(count) * factor + count, x.shape[0] * count

    fast = compiled(function)
    for size, count, factor in [(2, 2, 0.5), (3, 4, 1.5), (5, 3, -2.25), (4, 5, 8.0)]:
        assert_same(function, fast, torch.randn(size), count, factor)
    assert len(builds) == 3


def test_sizes_that_depend_on_elements(device):
    def function(x):
        return torch.nonzero(x > 0) + 1

    fast = compiled(function)
    for x in ([1.0, -1, 2], [-1.0, -1, -1]):
        assert_same(function, fast, torch.tensor(x, device=device))


def test_code_between_graphs_runs_in_python(builds):
    def function(x):
        y = x.exp()
        return y.sin() if y.sum() > 3 else y.cos()

    fast = compiled(function, fullgraph=False)
    for value in (0.0, 1.0):
        assert_same(function, fast, torch.full([2], value))
    assert len(builds) == 3


def test_writes_to_inputs_and_buffers_are_kept(builds):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x):
            self.total += x
            x[0] = 7
            return self.total * 2

    module, fast = Counter(), compiled(Counter())
    for _ in range(3):
        assert_same(module, fast, torch.randn(2))
    assert len(builds) == 1


def test_buffer_that_is_replaced_on_each_call_becomes_an_input(builds):
    class Average(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", torch.zeros(2))

        def forward(self, x):
            self.mean = (self.mean + x) / 2
            return x - self.mean

    module, fast = Average(), compiled(Average())
    for _ in range(4):
        assert_same(module, fast, torch.randn(2))
    assert len(builds) <= 2


def test_outputs_share_memory_as_in_pytorch():
    def function(x):
        y = x * 2
        return x[1], y, y.t()

    x = torch.ones(2, 3)
    row, y, transposed = compiled(function)(x)
    row += 1
    y[0, 2] = 9
    assert x.tolist() == [[1, 1, 1], [2, 2, 2]] and transposed[2, 0] == 9


def test_outputs_have_the_strides_that_later_code_expects():
    def function(x):
        y = (x * 2).t()
        torch._dynamo.graph_break()
        return y.t().view(-1)

    assert_same(function, compiled(function, fullgraph=False), torch.randn(2, 3))


def test_changed_weights_are_used(builds):
    module, other, x = nn.Linear(4, 3), nn.Linear(4, 3), torch.randn(2, 4)
    fast, other_fast = compiled(module), compiled(other)
    for _ in range(2):
        assert_same(module, fast, x)
        assert_same(other, other_fast, x)
    assert len(builds) == 2
    module.load_state_dict(other.state_dict())
    assert_same(other, fast, x)
    module.bias.data = torch.ones(3)
    assert_same(module, fast, x)
    module.weight = nn.Parameter(torch.ones(3, 4))
    assert_same(module, fast, x)


def test_weights_that_are_not_frozen_are_read_on_each_call(builds):
    module, x = nn.Linear(4, 3), torch.randn(2, 4)
    fast = compiled(module, options={"freeze": False})
    for _ in range(2):
        assert_same(module, fast, x)
        module.weight.data += 1
    assert len(builds) == 1


def test_inference_mode_and_autocast():
    module, x = nn.Linear(4, 3), torch.randn(2, 4)
    fast = compiled(module)
    with torch.inference_mode():
        assert_same(module, fast, x.clone())
    with torch.autocast("cpu"):
        torch.testing.assert_close(fast(x), module(x), rtol=2e-2, atol=2e-2)


def test_precision_is_an_option(builds):
    compiled(nn.Linear(4, 3), options={"precision": "fp16"})(torch.randn(2, 4))
    assert builds[0].precision == "fp16"
    with pytest.raises(Exception, match="no option 'precison'"):
        compiled(torch.sin, options={"precison": "fp16"})(torch.randn(2))


def test_backward_pass_is_an_error():
    with torch.enable_grad():
        y = compiled(nn.Linear(4, 3))(torch.randn(2, 4))
        with pytest.raises(tenon.Error, match="no gradients"):
            y.sum().backward()


def test_graph_that_cannot_be_taken_names_the_cause():
    with pytest.raises(tenon.Error, match="linalg_qr"):
        compiled(lambda x: torch.linalg.qr(x)[0])(torch.randn(3, 3))


def test_other_devices_are_refused():
    with pytest.raises(tenon.Error, match="this one uses meta"):
        compiled(lambda x: x + 1)(torch.ones(2, device="meta"))


def test_bad_index_is_an_error():
    with pytest.raises(tenon.Error, match="index"):
        compiled(nn.Embedding(3, 2))(torch.tensor([3]))


def test_run_is_on_the_current_stream(gpu):
    module = nn.Linear(64, 64).to(gpu)
    fast, x = compiled(module), torch.zeros(8, 64, device=gpu)
    fast(x)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x.fill_(1)
        assert_same(module, fast, x)


def test_build_takes_what_the_exporter_returns():
    module, x = nn.Linear(4, 3).eval(), torch.randn(2, 4)
    program = torch.onnx.export(module, (x,), input_names=["x"], dynamo=True, verbose=False)
    [y] = tenon.build(program).session("cpu").run({"x": x}).values()
    torch.testing.assert_close(torch.from_numpy(y), module(x))


@pytest.mark.parametrize("example", ["torch_compile.py", "torch_tensors.py"])
def test_example(example, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", [example])
    runpy.run_path(str(ROOT / "examples" / example), run_name="__main__")
    assert "Tenon and PyTorch agree" in capsys.readouterr().out
