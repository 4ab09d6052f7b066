"""Runs an example in this process."""

import importlib
import sys
from pathlib import Path
from unittest import mock

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name):
    with mock.patch.object(sys, "path", [str(EXAMPLES), *sys.path]):
        return importlib.import_module(name)


def run(name, *arguments):
    with mock.patch.object(sys, "argv", [f"{name}.py", *map(str, arguments)]):
        example(name).main()
