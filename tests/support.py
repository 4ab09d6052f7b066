"""What tests share."""

import importlib
import os

import pytest


def need(package):
    """Imports a package that only some tests use. Without it they skip, except in CI, where they fail."""
    try:
        return importlib.import_module(package)
    except ImportError:
        if os.environ.get("CI"):
            pytest.fail(f"{package} is not installed, and CI must not skip its tests")
        pytest.skip(f"{package} is not installed", allow_module_level=True)
