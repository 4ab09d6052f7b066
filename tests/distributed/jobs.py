"""Starts real MPI jobs."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from tests.support import ROOT, unavailable

#: No job here needs a tenth of this on idle cores, so one that reaches it has hung.
TIMEOUT = 45


def launcher(ranks):
    """The `mpiexec` of the `mpich` wheel, which lies beside Python."""
    mpiexec = Path(sys.executable).with_name("mpiexec")
    if not (importlib.util.find_spec("mpi4py") and mpiexec.exists()):
        unavailable("mpi4py and mpich are not installed")
    return [mpiexec, "-n", ranks]


def run(ranks, *arguments, **environment):
    """The exit status and all the output of Python under `mpiexec`, or under no launcher if `ranks` is None."""
    command = [*([] if ranks is None else launcher(ranks)), sys.executable, *arguments]
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT), **environment}
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(list(map(str, command)), cwd=ROOT, env=environment, text=True, **streams) as job:
        try:
            output, _ = job.communicate(timeout=TIMEOUT)
        finally:
            job.terminate()  # which mpiexec passes on to the ranks
    return job.returncode, output
