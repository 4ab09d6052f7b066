"""The workloads, written once in each library. Only a library's own process imports its file."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from ..inputs import Array, Inputs
from ..rows import Case


@dataclass(frozen=True)
class Job:
    """One way to do a case's work."""

    #: The call that is timed.
    run: Callable[[], Any]
    #: From what `run` returned: the result, then the gradients in the order of the leaves. It is not timed.
    read: Callable[[Any], Iterable[Any]] = iter
    spelling: str = ""


class Library(Protocol):
    """What the harness needs of a library."""

    def describe(self) -> str:
        """Its version, and what it runs on."""

    def jobs(self, case: Case, inputs: Inputs, variant: str) -> list[Job]:
        """The spellings of a case. The fastest is the one that counts."""

    def numpy(self, tensor: Any) -> Array:
        """A copy on the host."""

    def wait(self, result: Any) -> None:
        """Returns when the device has finished the work."""

    def release(self) -> None:
        """Gives back the free buffers that the library keeps, and restarts `gpu_bytes`."""

    def gpu_bytes(self) -> int:
        """The most GPU memory held since `release`."""
