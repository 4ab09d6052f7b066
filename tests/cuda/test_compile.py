"""NVIDIA's compilers accept every kernel in each of its dtypes. Neither needs a GPU."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import need
from tydiff.devices.cuda.gpu import source

from .sources import FILES, FOLDER
from .stand_in.build import kernel_names

pytestmark = pytest.mark.skipif(shutil.which("g++") is None, reason="g++ lists a file's kernels")


def assert_has_every_kernel(cubin, file):
    names = kernel_names(source(file))
    assert names
    assert [name for name in names if f".text.{name}\0".encode() not in cubin] == []


@pytest.mark.parametrize("file", FILES)
def test_nvrtc_compiles_it_as_cupy_would(file):
    cupy = need("cupy")
    headers = Path(need("nvidia.cu13").__path__[0]) / "include"
    nvrtc = cupy.cuda.nvrtc
    options = ["--std=c++17", "-ftz=true", "--device-as-default-execution-space", "-arch=sm_90", f"-I{headers}"]
    program = nvrtc.createProgram(source(file), file, [], [])
    try:
        try:
            nvrtc.compileProgram(program, [*options, "--ptxas-options=--warn-on-spills"])
        finally:
            assert nvrtc.getProgramLog(program).strip("\0\n ") == ""
        assert_has_every_kernel(nvrtc.getCUBIN(program), file)
    finally:
        nvrtc.destroyProgram(program)


@pytest.mark.skipif(shutil.which("nvcc") is None, reason="nvcc is not installed")
@pytest.mark.parametrize("file", FILES)
def test_plain_nvcc_compiles_it(file, tmp_path):
    done = subprocess.run(["nvcc", "-cubin", FOLDER / file], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert_has_every_kernel((tmp_path / file).with_suffix(".cubin").read_bytes(), file)
