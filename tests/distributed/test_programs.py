"""examples/distributed.py and benchmarks/distributed.py."""

import re

from tests.distributed import jobs
from tests.examples.idx_files import write
from tests.support import bits_by_name
from tydiff import Cpu, load_tensors

# Runs the example, but the last rank is killed in the middle of the third epoch.
KILLED = """
import os, runpy, signal, sys
from tydiff.distributed import World

average, steps = World.average, iter(range(1000))

def dying(world, grads, count):
    if next(steps) == 7 and world.rank == world.size - 1:
        os.kill(os.getpid(), signal.SIGKILL)
    average(world, grads, count)

World.average = dying
sys.path.insert(0, "examples")
runpy.run_path("examples/distributed.py", run_name="__main__")
"""


def test_a_killed_job_resumes_from_its_checkpoint_to_the_same_bits(tmp_path):
    write(tmp_path)

    def train(name, *program):
        options = ["--data", tmp_path, "--epochs", 8, "--checkpoint", tmp_path / f"{name}.safetensors"]
        return jobs.run(2, *(program or ["examples/distributed.py"]), *options)

    assert train("broken", "-c", KILLED)[0] != 0
    status, output = train("broken")
    assert status == 0 and output.count("after epoch 2") == 1, output
    assert float(re.search(r"accuracy: ([\d.]+)% of 40 images", output)[1]) > 90
    assert train("whole")[0] == 0
    broken, whole = (load_tensors(tmp_path / f"{name}.safetensors", Cpu()) for name in ("broken", "whole"))
    assert bits_by_name(broken) == bits_by_name(whole)


def test_the_example_names_a_damaged_checkpoint_and_leaves_it(tmp_path):
    write(tmp_path)
    (path := tmp_path / "run.npz").write_text("not a checkpoint")
    status, output = jobs.run(None, "examples/distributed.py", "--data", tmp_path, "--checkpoint", path)
    assert status == 1 and output.startswith("CheckpointError") and path.read_text() == "not a checkpoint", output


def test_the_benchmark_runs_at_a_tiny_size():
    jobs.launcher(2)
    status, output = jobs.run(None, "-m", "benchmarks.distributed", "--pairs=1", "--steps=1", "--batch=3", "--tokens=4")
    assert status == 0 and re.search(r"^median speed-up \d", output, re.MULTILINE), output
