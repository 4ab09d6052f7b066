"""Imports point one way, and `import tydiff` loads no optional package."""

import ast
import graphlib
import importlib.util
import re
import subprocess
import sys

from tests.support import ROOT


def layers():
    """The package's files and folders, lowest first, from the table in the manual."""
    section = (ROOT / "docs/architecture.md").read_text(encoding="utf-8").split("## Layout")[1].split("\n## ")[0]
    cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    return [name for cell in cells for name in re.findall(r"`(\w+)(?:\.py|/)`", cell)]


def run_time_imports(node):
    """Those in functions too, but not those that only a checker follows."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield node
    only_for_checkers = isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test)
    for child in node.orelse if only_for_checkers else ast.iter_child_nodes(node):
        yield from run_time_imports(child)


def import_graph():
    """For each module of the package, those of the package that it imports. A package is named by its `__init__`."""
    files = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in ROOT.glob("tydiff/**/*.py")}
    graph = {}
    for module, path in files.items():
        graph[module] = set()
        for node in run_time_imports(ast.parse(path.read_text(encoding="utf-8"))):
            for alias in node.names:
                if isinstance(node, ast.Import):
                    base = name = alias.name
                else:
                    base = importlib.util.resolve_name(
                        "." * node.level + (node.module or ""), module.rpartition(".")[0]
                    )
                    name = f"{base}.{alias.name}"
                found = [each for each in (name, f"{name}.__init__", base, f"{base}.__init__") if each in files]
                graph[module].update(found[:1])
    return graph


def test_imports_point_down_the_layout():
    order, graph = layers(), import_graph()
    assert sorted(order) == sorted({module.split(".")[1] for module in graph}), "update docs/architecture.md"
    height = {module: order.index(module.split(".")[1]) for module in graph}
    assert [(module, used) for module in graph for used in graph[module] if height[used] > height[module]] == []


def test_no_modules_import_each_other():
    graph = import_graph()
    assert "tydiff.ops.choose" in graph["tydiff.tensor"]
    graphlib.TopologicalSorter({module: used - {module} for module, used in graph.items()}).prepare()


def test_import_loads_no_optional_package():
    code = "import sys, tydiff; tydiff.nn, tydiff.optim, tydiff.losses, tydiff.distributed.World(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert {"cupy", "mypy", "mpi4py", "safetensors", "torch", "jax", "pandas", "pytest"}.isdisjoint(loaded)
