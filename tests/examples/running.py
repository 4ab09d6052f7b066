"""Runs an example in this process, and reads what it prints."""

import importlib
import re
import sys
from unittest import mock

from tests.support import ROOT

EXAMPLES = ROOT / "examples"


def example(name):
    with mock.patch.object(sys, "path", [str(EXAMPLES), *sys.path]):
        return importlib.import_module(name)


def run(name, *arguments):
    with mock.patch.object(sys, "argv", [f"{name}.py", *map(str, arguments)]):
        example(name).main()


def accuracy(output):
    return float(re.search(r"held-out accuracy: ([\d.]+)%", output)[1])


def printed_scores(output):
    """The scores in an indented list, by what they are of."""
    return {what: float(score) for score, what in re.findall(r"(?m)^  ([\d.]+)%?  ([^,\n]+)", output)}
