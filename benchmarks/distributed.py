"""How much faster several MPI ranks of one thread each train the transformer block than one, on the same batch."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from time import perf_counter

from tydiff import Cpu, data, losses, optim
from tydiff.distributed import World

from .harness import ALLOCATORS
from .transformer import Batch, Block, Heads, Part, Seq, Width

TARGET = 1.6  # for two ranks
_WARM_UP = 3
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def train(batch: int, tokens: int, steps: int) -> None:
    """One rank's work. Rank 0 prints the mean seconds of a step, and the last loss."""
    world, dev = World(), Cpu(seed=0)
    seq, heads, part = Seq(tokens), Heads(4), Part(32)
    block = Block(dev, heads, part)
    world.broadcast(block)
    opt = optim.Adam(block, lr=1e-3)
    shape = (Batch(batch), seq, Width(heads * part))
    whole = dev.sample_normal(shape), dev.sample_normal(shape)
    ((x, target),) = data.batches(whole, shape[0], shuffle=False, shard=(world.rank, world.size))
    ends = []
    for _ in range(_WARM_UP + steps):
        loss = losses.mse(block(x.leaky_trace()), target)
        grads = loss.backward()
        world.average(grads, count=len(x))
        opt.step(grads)
        ends.append(perf_counter())
    last = world.mean(loss, count=len(x))
    if world.rank == 0:
        print((ends[-1] - ends[_WARM_UP - 1]) / steps, last)


def launch(ranks: int, args: argparse.Namespace) -> tuple[float, float]:
    """What `train` prints, from a new job."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    mpiexec = shutil.which("mpiexec", path=path) or sys.exit("benchmarks: there is no mpiexec; pip install mpich")
    code = f"from {__package__}.distributed import train; train({args.batch}, {args.tokens}, {args.steps})"
    env = {key: value for key, value in os.environ.items() if key not in ALLOCATORS["keep"]}
    done = subprocess.run(
        [mpiexec, "-n", str(ranks), sys.executable, "-c", code],
        cwd=Path(__file__).parents[1],
        env=env | ALLOCATORS[args.allocator] | _ONE_THREAD,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        check=False,
    )
    if done.returncode:
        sys.exit(f"benchmarks: the job of {ranks} rank(s) failed")
    seconds, loss = map(float, done.stdout.split())
    return seconds, loss


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.distributed", description=__doc__)
    counts = {"ranks": 2, "pairs": 9, "steps": 15, "batch": 32, "tokens": 128}
    for name, default in counts.items():
        parser.add_argument(f"--{name}", type=int, default=default, help="default: %(default)s")
    parser.add_argument("--allocator", choices=ALLOCATORS, default="default", help="keep: freed memory is kept")
    args = parser.parse_args(argv)
    if min(getattr(args, name) for name in counts) < 1 or args.ranks < 2:
        parser.error("--ranks must be 2 or more, and the other counts 1 or more")
    ratios = []
    for pair in range(args.pairs):
        runs = {ranks: launch(ranks, args) for ranks in ((args.ranks, 1) if pair % 2 else (1, args.ranks))}
        (alone, expected), (together, loss) = runs[1], runs[args.ranks]
        if not abs(loss - expected) <= 1e-3 * expected:
            sys.exit(f"benchmarks: {args.ranks} ranks reached a loss of {loss}, but one reached {expected}")
        ratios.append(alone / together)
        print(f"1 rank {alone * 1e3:.1f} ms, {args.ranks} ranks {together * 1e3:.1f} ms: {ratios[-1]:.2f}", flush=True)
    target = f"; the target is {TARGET}" if args.ranks == 2 else ""
    print(f"median speed-up {median(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}{target}")


if __name__ == "__main__":
    main(sys.argv[1:])
