"""Runs the device-generic tests on a real GPU, then the benchmark beside PyTorch on the same card, and writes a report.

It needs pytest, CuPy, a CUDA build of PyTorch and matplotlib, and no network. Options that it doesn't know go to
`python -m benchmarks`. The exit status is 1 if there is no GPU, or if either part fails or runs out of time.
"""

import argparse
import importlib.util
import os
import platform
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[2]
# Together under eight minutes. The benchmark also gets what the tests leave.
TEST_SECONDS, ALL_SECONDS = 280, 460


def pytest_collection_modifyitems(config, items):
    """As a pytest plugin, this module keeps only the tests whose fixture gives a real GPU."""

    def is_on_gpu(item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        return any(isinstance(parameters.get(name), str) and parameters[name] == "cuda" for name in ("dev", "k"))

    config.hook.pytest_deselected(items=[item for item in items if not is_on_gpu(item)])
    items[:] = filter(is_on_gpu, items)


class Outcome(NamedTuple):
    passed: bool
    text: str


def run(arguments, log, seconds):
    """Runs a module, with its output in `log`, and stops it and its workers at the limit."""
    print(f"Running {arguments[0]} for at most {seconds:.0f} s; the output goes to {log}", flush=True)
    start = time.monotonic()
    with log.open("w") as output:
        command = [sys.executable, "-u", "-m", *arguments]
        child = subprocess.Popen(command, cwd=ROOT, stdout=output, stderr=output, start_new_session=True)
        try:
            status = child.wait(seconds)
        except subprocess.TimeoutExpired:
            return Outcome(False, f"stopped at the limit of {seconds:.0f} s; see {log.name}")
        finally:
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)
                child.wait()
    took = f"in {time.monotonic() - start:.0f} s"
    return Outcome(status == 0, f"passed {took}" if status == 0 else f"FAILED {took}; see {log.name}")


def run_tests(paths, out):
    results = out / "tests.xml"
    results.unlink(missing_ok=True)
    arguments = ["pytest", *paths, "-p", __spec__.name, "-q", "-rfEs", "--tb=short", f"--junitxml={results}"]
    # Most of the time goes to compiling kernels, which workers share through CuPy's cache on disk.
    if importlib.util.find_spec("xdist") and (workers := min(8, (os.cpu_count() or 1) // 2)) > 1:
        arguments += ["-n", str(workers)]
    outcome = run(arguments, out / "tests.log", TEST_SECONDS)
    if not results.exists():
        return Outcome(False, outcome.text)
    counts = ElementTree.parse(results).find("testsuite").attrib
    total, failed, errors, skipped = (int(counts[name]) for name in ("tests", "failures", "errors", "skipped"))
    passed = total - failed - errors - skipped
    summary = f"{passed} passed, {failed + errors} failed, {skipped} skipped"
    return Outcome(outcome.passed and passed > 0, f"{outcome.text} ({summary})")


def describe_machine():
    import cupy
    import numpy

    import tydiff

    runtime = cupy.cuda.runtime
    driver = runtime.driverGetVersion()
    return [
        f"- Card: {runtime.getDeviceProperties(0)['name'].decode()}, with a driver for CUDA {driver // 1000}",
        f"- tydiff {tydiff.__version__}, CuPy {cupy.__version__}, NumPy {numpy.__version__}, "
        f"Python {platform.python_version()}",
    ]


def main():
    start = time.monotonic()
    parser = argparse.ArgumentParser("python -m tests.cuda.on_gpu", description=__doc__, allow_abbrev=False)
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "gpu", help="the folder for the report")
    parser.add_argument("--tests", nargs="+", default=["tests"], metavar="PATH", help="run only these tests")
    args, for_benchmark = parser.parse_known_args()

    import tydiff

    try:
        tydiff.Cuda()
    except tydiff.DeviceError as error:
        sys.exit(f"on_gpu: this needs a GPU. {error}")

    out = args.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    table = out / "bench.md"
    table.unlink(missing_ok=True)
    tests = run_tests(args.tests, out)
    arguments = ["benchmarks", "--device", "cuda", "--out", str(out), *for_benchmark]
    benchmark = run(arguments, out / "bench.log", ALL_SECONDS - (time.monotonic() - start))

    lines = ["# tydiff on a GPU", "", *describe_machine(), f"- Tests: {tests.text}", f"- Benchmark: {benchmark.text}"]
    print("\n".join(lines[2:]))
    if table.exists():
        lines += ["", table.read_text(encoding="utf-8")]
    (out / "report.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    print(f"Wrote {out / 'report.md'}")
    sys.exit(not (tests.passed and benchmark.passed))


if __name__ == "__main__":
    main()
