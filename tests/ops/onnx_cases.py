"""ONNX's own cases, built by the `onnx` package at test time."""

import functools
import importlib

from tests.support import need


@functools.cache
def cases(operator, module):
    """Those of one operator, each with its attributes. `load_model_tests` builds every operator's, which is slow."""
    package, value_of = need("onnx.backend.test.case.node"), need("onnx").helper.get_attribute_value
    importlib.import_module(f"{package.__name__}.{module}")  # which builds them
    return [
        (case, {attribute.name: value_of(attribute) for attribute in case.model.graph.node[0].attribute})
        for case in package._NodeTestCases
        if [node.op_type for node in case.model.graph.node] == [operator]
    ]
