"""Kills saves to the path given, at every line that they run and at many bytes of the file. test_atomic.py runs it."""

import itertools
import os
import resource
import signal
import sys
from pathlib import Path

import tydiff
from tydiff import nn


def die_at_line(count):
    lines = itertools.count()

    def trace(frame, event, argument):
        if event == "line" and next(lines) == count:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace if frame.f_code.co_filename.endswith(("atomic.py", "_format.py")) else None

    sys.settrace(trace)


def die_at_byte(count):
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (count, count))


def main(path):
    old, new = (nn.Linear(tydiff.Cpu(seed), 30, 30) for seed in (0, 1))
    versions = {}
    for name, model in (("new", new), ("old", old)):
        tydiff.save(path, model)
        versions[path.read_bytes()] = name
    for arm, counts in ((die_at_line, itertools.count()), (die_at_byte, itertools.count(0, 500))):
        for count in counts:
            if not (child := os.fork()):
                arm(count)
                tydiff.save(path, new)
                os._exit(0)
            status = os.waitpid(child, 0)[1]
            print(arm.__name__, "killed" if os.WIFSIGNALED(status) else "done", versions.get(path.read_bytes(), "torn"))
            tydiff.save(path, old)
            if not os.WIFSIGNALED(status):
                break


if __name__ == "__main__":
    main(Path(sys.argv[1]))
