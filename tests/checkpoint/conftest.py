import pytest

import tydiff


@pytest.fixture(params=[".safetensors", ".npz"])
def path(request, tmp_path):
    return tmp_path / f"run{request.param}"


@pytest.fixture
def cpu():
    return tydiff.Cpu(seed=0)
