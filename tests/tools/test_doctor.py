"""`tenon doctor`, and what a broken installation does to a session.

The faults are planted with libraries that the tests compile, so none of this needs a GPU.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest

import tenon
from kernels import nvrtc_folder, settings_for
from models import STUB_DRIVER, Graph
from shims import compile_driver, compile_library

needs_cuda = pytest.mark.skipif(not STUB_DRIVER.exists(), reason="needs a build with CUDA")

# A machine on which no file whose name has $HIDDEN in it can be found.
HIDING_LOADER = """
#include <dlfcn.h>
#include <cstdio>
#include <cstdlib>
#include <cstring>

static thread_local char message[4096];
static thread_local bool hid;
// Found beforehand, because dlsym clears the error.
static const auto real_dlerror = (decltype(&dlerror))dlsym(RTLD_NEXT, "dlerror");

void* dlopen(const char* path, int flags) noexcept {
  hid = path != nullptr && strstr(path, getenv("HIDDEN")) != nullptr;
  if (!hid) return ((decltype(&dlopen))dlsym(RTLD_NEXT, "dlopen"))(path, flags);
  snprintf(message, sizeof message,
           "%s: cannot open shared object file: No such file or directory", path);
  return nullptr;
}

char* dlerror() noexcept { return hid ? message : real_dlerror(); }
"""

CUDNN_PARTS = [
    "graph",
    "ops",
    "cnn",
    "engines_precompiled",
    "engines_runtime_compiled",
    "heuristic",
]


class Machine:
    """Runs the command on the stub driver, with the libraries in its folder found first."""

    def __init__(self, command, folder):
        self.command, self.folder = command, folder
        self.libraries = folder / "lib"
        self.libraries.mkdir()
        self.settings = {
            "LD_LIBRARY_PATH": f"{self.libraries}:{STUB_DRIVER}",
            "TENON_LIBRARY_PATH": str(self.libraries),
            "TENON_KERNELS": "-cublas,-cudnn",
        }
        graph = Graph()
        x = graph.Conv(graph.input(1, 16, 8, 8), graph.weight(16, 16, 3, 3))
        (folder / "model.onnx").write_bytes(graph.finish(graph.MatMul(x, graph.weight(6, 32))))

    def install(self, name, source="", *flags):
        return compile_library(self.libraries / name, f'extern "C" {{ {source} }}', *flags)

    def hide(self, name):
        shim = compile_library(self.folder / "hiding.so", HIDING_LOADER, "-ldl")
        self.settings |= {"LD_PRELOAD": str(shim), "HIDDEN": name}

    def install_driver(self, source):
        return compile_driver(self.libraries, f'extern "C" {{ {source} }}')

    def install_nvrtc(self, major, minor, compiling="return 0;"):
        unused = ["CreateProgram", "DestroyProgram", "GetErrorString", "GetProgramLogSize"]
        unused += ["GetProgramLog", "GetCUBINSize", "GetCUBIN", "GetPTXSize", "GetPTX"]
        return self.install(
            "libnvrtc.so.13",
            f"""int pause();
            int nvrtcVersion(int* a, int* b) {{ *a = {major}; *b = {minor}; return 0; }}
            int nvrtcGetNumSupportedArchs(int* count) {{ *count = 1; return 0; }}
            int nvrtcGetSupportedArchs(int* list) {{ *list = 90; return 0; }}
            int nvrtcCompileProgram() {{ {compiling} }}"""
            + "".join(f"int nvrtc{name}() {{ return 0; }}" for name in unused),
        )

    def install_cudnn(self, version=91400, cuda=None, mismatched=""):
        cuda = cuda or self.cuda_major()
        for part in CUDNN_PARTS:
            self.install(f"libcudnn_{part}.so.9")
        return self.install(
            "libcudnn.so.9",
            f"long cudnnGetVersion() {{ return {version}; }}"
            f"long cudnnGetCudartVersion() {{ return {cuda * 1000}; }}"
            + "".join(
                f"int cudnn{part.title()}VersionCheck() {{ return {int(part == mismatched)}; }}"
                for part in CUDNN_PARTS[:3]
            ),
        )

    def run(self, *arguments, **settings):
        done = subprocess.run(
            [self.command, *arguments],
            cwd=self.folder,
            env=os.environ | self.settings | settings,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode in (0, 1), done.stderr
        return done

    def findings(self, **settings):
        return json.loads(self.run("doctor", "--json", **settings).stdout)["findings"]

    def cuda_major(self):
        return int(self.findings()["nvrtc"]["facts"]["version"].split(".")[0])

    def assert_falls_back_to_the_cpu(self, topic, *phrases):
        refused = self.run("run", "model.onnx", "--device", "cuda")
        assert refused.returncode == 1
        automatic = self.run("run", "model.onnx", "--quiet")
        assert automatic.returncode == 0 and "float32[1, 16, 6, 32], min" in automatic.stdout
        assert "warning: running on the CPU" in automatic.stderr
        finding = self.findings()[topic]
        assert finding["status"] == "error"
        for text in (refused.stderr, automatic.stderr, finding["summary"]):
            assert all(str(phrase) in text for phrase in phrases), text

    def assert_does_without(self, topic, *phrases):
        kernels = "-cublas" if topic == "cudnn" else "-cudnn"
        done = self.run("inspect", "model.onnx", "--device", "cuda", TENON_KERNELS=kernels)
        assert done.returncode == 0 and " device " in done.stdout and "#" not in done.stdout
        assert done.stderr.count("warning") == 1 and "own kernels" in done.stderr
        finding = self.findings()[topic]
        assert finding["status"] == "warning"
        for text in (done.stderr, finding["summary"]):
            assert all(str(phrase) in text for phrase in phrases), text


@pytest.fixture
def machine(command, tmp_path):
    return Machine(command, tmp_path)


def test_the_doctor_runs_a_model_on_each_device(command, device):
    done = subprocess.run([command, "doctor", "--json"], capture_output=True, text=True)
    report = json.loads(done.stdout)
    assert (done.returncode, report["ok"]) == (0, True), done.stdout
    findings = report["findings"]
    assert findings["run on cpu" if device == "cpu" else "run on cuda:0"]["status"] == "ok"
    for topic in ["tenon", *(["driver", "nvrtc", "cublaslt", "cudnn"] if device == "cuda" else [])]:
        assert os.path.isfile(findings[topic]["facts"]["path"])
        assert findings[topic]["facts"]["version"] in findings[topic]["summary"]


def test_the_state_of_the_cache(machine, tmp_path):
    machine.hide("libcuda.so")
    (tmp_path / "cache" / "kernels").mkdir(parents=True)
    (tmp_path / "cache" / "kernels" / "entry").write_bytes(bytes(300_000))
    cache = machine.findings(TENON_CACHE_DIR="cache")["cache"]
    assert cache["status"] == "ok" and "1 kernels and 0 tuning results in 0.3" in cache["summary"]
    assert os.listdir(tmp_path / "cache" / "kernels") == ["entry"]
    cache = machine.findings(TENON_CACHE_DIR="model.onnx")["cache"]
    assert cache["status"] == "warning" and "TENON_CACHE_DIR" in cache["summary"]


def test_two_machines_are_compared(machine, tmp_path):
    machine.hide("libcuda.so")
    report = machine.run("doctor", "--json").stdout
    (tmp_path / "même.json").write_bytes(report.replace("\n", "\r\n").encode("utf-8-sig"))
    assert "do not differ" in machine.run("doctor", "--compare", "même.json").stdout
    other = json.loads(report)
    version = other["findings"]["tenon"]["facts"]["version"]
    other["findings"]["tenon"]["facts"]["version"] = "0.0.1"
    (tmp_path / "other.json").write_text(json.dumps(other))
    text = machine.run("doctor", "--compare", "other.json").stdout
    assert text == f"tenon, version\n  here:  {version}\n  there: 0.0.1\n"
    both = json.loads(machine.run("doctor", "--compare", "other.json", "--json").stdout)
    assert both["differences"] == [
        {"topic": "tenon", "fact": "version", "here": version, "there": "0.0.1"}
    ]
    for wrong in ("model.onnx", "missing.json", "lib"):
        refused = machine.run("doctor", "--compare", wrong)
        assert refused.returncode == 1 and f"'{wrong}'" in refused.stderr


@needs_cuda
def test_gpus_and_second_copies_of_libraries_are_listed(machine, tmp_path):
    used = machine.install_cudnn()
    other = compile_library(tmp_path / "older" / "libcudnn.so.8", "")
    findings = machine.findings(TENON_LIBRARY_PATH=f"{machine.libraries}:{other.parent}")
    assert findings["gpu 0"]["facts"]["architecture"] == "sm_90" and "run on cuda:0" in findings
    facts = findings["cudnn"]["facts"]
    assert (facts["version"], facts["path"]) == ("9.14.0", str(used))
    assert str(other) in facts["other_copies"]


@needs_cuda
def test_without_a_driver_the_cpu_runs(machine):
    machine.hide("libcuda.so")
    refused = machine.run("run", "model.onnx", "--device", "cuda")
    assert refused.returncode == 1 and "libcuda.so.1" in refused.stderr
    automatic = machine.run("run", "model.onnx")
    assert automatic.returncode == 0 and "running on the CPU: no NVIDIA driver" in automatic.stderr
    assert "apt install" in machine.findings()["driver"]["summary"]


@needs_cuda
@pytest.mark.parametrize(
    ("source", "phrase"),
    [
        ("int cuDriverGetVersion(int* version) { *version = 11020; return 0; }", "for CUDA 11.2"),
        ("int cuInit() { return 803; }", "restart the machine"),
    ],
    ids=["old", "unlike the kernel's"],
)
def test_a_driver_of_the_wrong_version(source, phrase, machine):
    machine.assert_falls_back_to_the_cpu("driver", machine.install_driver(source), phrase)


@needs_cuda
def test_a_gpu_that_cuda_11_does_not_serve(machine):
    machine.settings["STUB_DRIVER_VERSION"] = "11080"
    machine.assert_falls_back_to_the_cpu("gpu 0", "CUDA 12 or later", "for CUDA 11.8")


@needs_cuda
@pytest.mark.parametrize(("architecture", "version"), [(86, "12.1.1"), (87, "12.2.2")])
def test_a_jetson_takes_the_systems_libraries_before_pips(architecture, version, machine, tmp_path):
    for folder, number in [("site/nvidia/cublas/lib", 120101), ("cuda/lib64", 120202)]:
        source = f'extern "C" long cublasLtGetVersion() {{ return {number}; }}'
        compile_library(tmp_path / folder / "libcublasLt.so.12", source)
    # pip's packages are looked for beside Tenon's.
    own = tmp_path / "site" / "tenon" / "lib"
    own.mkdir(parents=True)
    (own / "libtenon.so.1").symlink_to(Path(tenon.__file__).with_name("lib") / "libtenon.so.1")
    findings = machine.findings(
        LD_LIBRARY_PATH=f"{own}:{STUB_DRIVER}:{tmp_path}/cuda/lib64",
        TENON_LIBRARY_PATH=nvrtc_folder(12),
        STUB_ARCHITECTURE=str(architecture),
        STUB_DRIVER_VERSION="12060",
    )
    assert findings["cublaslt"]["facts"]["version"] == version


@needs_cuda
def test_without_nvrtc(machine):
    machine.hide("libnvrtc.so")
    phrases = ["libnvrtc.so.12", machine.libraries, "pip install nvidia-cuda-nvrtc"]
    machine.assert_falls_back_to_the_cpu("nvrtc", *phrases)


@needs_cuda
def test_nvrtc_without_its_builtins(machine):
    real = machine.findings()["nvrtc"]["facts"]["path"]
    (machine.libraries / f"libnvrtc.so.{machine.cuda_major()}").symlink_to(real)
    machine.hide("libnvrtc-builtins")
    machine.assert_falls_back_to_the_cpu("nvrtc", "libnvrtc-builtins.so.", "is missing")


@needs_cuda
def test_nvrtc_of_the_wrong_version(machine):
    path = machine.install_nvrtc(11, 8)
    (path.parent / "libnvrtc.so.12").symlink_to(path)
    machine.assert_falls_back_to_the_cpu("nvrtc", path.with_suffix(""), "is NVRTC 11.8")


@needs_cuda
def test_nvrtc_that_is_newer_than_the_driver(machine):
    machine.install_driver("int cuDriverGetVersion(int* version) { *version = 12040; return 0; }")
    machine.install_nvrtc(13, 0)
    machine.hide("libnvrtc.so.12")
    machine.assert_falls_back_to_the_cpu("nvrtc", "libnvrtc.so.12", "nvidia-cuda-nvrtc-cu12")


@needs_cuda
def test_a_damaged_nvrtc_gives_way_to_another_copy(machine):
    for major in (12, 13):
        (machine.libraries / f"libnvrtc.so.{major}").write_text("not a library")
    machine.settings["LD_LIBRARY_PATH"] = str(STUB_DRIVER)
    done = machine.run("inspect", "model.onnx", "--device", "cuda")
    assert done.returncode == 0 and "warning" in done.stderr
    assert f"cannot be opened: {machine.libraries}/libnvrtc.so.12" in done.stderr


@needs_cuda
def test_a_compiler_that_hangs_is_left_behind(machine):
    path = machine.install_nvrtc(12, 99, "for (;;) pause();")
    (path.parent / "libnvrtc.so.12").symlink_to(path)
    machine.install("libnvrtc-builtins.so.12.99")
    done = machine.run("run", "model.onnx", "--device", "cuda", TENON_COMPILE_SECONDS="1")
    assert done.returncode == 1 and str(path.with_suffix("")) in done.stderr
    assert "has not finished a kernel in 1 seconds" in done.stderr


@needs_cuda
def test_without_cublas(machine):
    machine.hide("libcublasLt")
    machine.assert_does_without("cublaslt", "libcublasLt.so.", "pip install nvidia-cublas")


@needs_cuda
def test_cublas_of_the_wrong_version(machine):
    name = f"libcublasLt.so.{machine.cuda_major()}"
    path = machine.install(name, "long cublasLtGetVersion() { return 111103; }")
    machine.assert_does_without("cublaslt", path, "is cuBLASLt 11.11.3")


@needs_cuda
def test_without_cudnn(machine):
    machine.hide("libcudnn")
    machine.assert_does_without("cudnn", "libcudnn.so.9", machine.libraries, "pip install")


@needs_cuda
@pytest.mark.parametrize("part", CUDNN_PARTS)
def test_without_a_part_of_cudnn(part, machine):
    path = machine.install_cudnn().with_name(f"libcudnn_{part}.so.9")
    path.unlink()
    machine.assert_does_without("cudnn", path, "incomplete")


@needs_cuda
@pytest.mark.parametrize(
    ("fault", "phrase"),
    [
        ({"version": 8907}, "is not cuDNN 9"),
        ({"cuda": 11}, "is for CUDA 11"),
        ({"mismatched": "ops"}, "libcudnn_ops.so.9 and"),
    ],
)
def test_cudnn_of_the_wrong_version(fault, phrase, machine):
    machine.assert_does_without("cudnn", machine.install_cudnn(**fault), phrase)


@needs_cuda
def test_a_cudnn_that_has_dropped_volta(machine):
    nvrtc = settings_for(70)["TENON_LIBRARY_PATH"]
    machine.settings["TENON_LIBRARY_PATH"] += f":{nvrtc}"
    machine.install("libcublasLt.so.12", "long cublasLtGetVersion() { return 120901; }")
    machine.install_cudnn(91002, cuda=12)
    assert machine.findings(STUB_ARCHITECTURE="70")["cudnn"]["status"] == "ok"
    machine.install_cudnn(91100, cuda=12)
    assert machine.findings(STUB_ARCHITECTURE="75")["cudnn"]["status"] == "ok"
    finding = machine.findings(STUB_ARCHITECTURE="70")["cudnn"]
    assert finding["status"] == "warning" and "tenon-rt[volta]" in finding["summary"]


@needs_cuda
def test_a_part_of_cudnn_from_another_release(machine):
    path = machine.install_cudnn().with_name("libcudnn_heuristic.so.9")
    path.symlink_to(path.rename(f"{path}.1.0"))
    machine.assert_does_without("cudnn", path, "different releases")
