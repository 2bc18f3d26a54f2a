"""DFT and STFT against NumPy, at lengths that take each path of the fast transform."""

import numpy as np
import pytest

import tenon
from kernels import kernels_of
from models import Graph, open_session, single_node

# Powers of two, small primes, large primes, and each of them too long for one block of a GPU.
LENGTHS = [1, 2, 8, 512, 400, 128 * 21, 4096, 2 * 3 * 61, 67, 1021, 8192, 2 * 3**7, 4099]


def pairs(numbers):
    return np.stack([numbers.real, numbers.imag], -1)


def assert_spectrum(found, expected, tolerance=2e-6):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, 0, tolerance * np.abs(expected).max(initial=0))


def run(device, *node, **attributes):
    model, feed = single_node(*node, **attributes)
    return next(iter(open_session(model, device).run(feed).values()))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float64, 1e-14)])
@pytest.mark.parametrize("length", LENGTHS)
def test_each_length(length, dtype, tolerance, device):
    x = np.random.default_rng(0).standard_normal((3, length, 2)).astype(dtype)
    numbers = np.complex128(x[..., 0] + 1j * x[..., 1])
    assert_spectrum(run(device, "DFT", x, inverse=1), pairs(np.fft.ifft(numbers)), tolerance)
    found = run(device, "DFT", x[..., :1].copy(), onesided=1)
    assert_spectrum(found, pairs(np.fft.rfft(numbers.real)), tolerance)


def test_one_session_takes_any_length(device):
    graph = Graph()
    session = open_session(graph.finish(graph.DFT(graph.input("n", "t", 1))), device, "fp16")
    for rows, length in [(2, 12), (0, 5), (1, 67), (5, 64), (1, 2500)]:
        feed = graph.feed(n=rows, t=length)
        (found,) = session.run(feed).values()
        assert_spectrum(found, pairs(np.fft.fft(np.float64(feed["x0"][..., 0]))))


@pytest.mark.parametrize("length", [5, 16])
def test_a_signal_is_cut_or_padded_along_an_inner_axis(length, device):
    x = np.random.default_rng(0).standard_normal((2, 9, 3, 1), np.float32)
    expected = np.fft.fft(np.float64(x[..., 0]), length, 1)
    assert_spectrum(run(device, "DFT", x, length, 1), pairs(expected))


@pytest.mark.parametrize("step", [160, np.array(33)])
def test_frames_with_a_window(step, device):
    x = np.random.default_rng(0).standard_normal((2, 1000, 1), np.float32)
    x[1, 0] = np.nan
    window = np.hanning(402)[1:-1].astype(np.float32)
    frames = np.lib.stride_tricks.sliding_window_view(np.float64(x[..., 0]), 400, 1)[:, ::step]
    expected = pairs(np.fft.rfft(frames * window))
    found = run(device, "STFT", x, step, window)
    assert np.isnan(found[1, 0, :, 0]).all()
    assert_spectrum(found[:, 1:], expected[:, 1:])


def test_a_signal_is_computed_as_it_is_read(device):
    graph = Graph()
    x = graph.Cast(graph.Neg(graph.input(3, 64, 1, dtype=np.float16)), to=1)
    session, feed = open_session(graph.finish(graph.DFT(x)), device), graph.feed()
    (found,) = session.run(feed).values()
    assert_spectrum(found, pairs(np.fft.fft(-np.float64(feed["x0"][..., 0]))))
    if device == "cuda":
        assert kernels_of(session, feed) == ["fourier"]


@pytest.mark.parametrize("step", [0, np.array(0), np.array(-2)])
def test_frames_must_advance(step, device):
    with pytest.raises(tenon.Error, match=r"frame_step must be positive|samples apart"):
        run(device, "STFT", np.zeros((1, 16, 1), np.float32), step, np.ones(4, np.float32))
