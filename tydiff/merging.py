"""How the tapes of an op's operands give the tape of its result, so that no parameter's gradient is lost silently.

At run time a tensor's `_tape` is an `OwnedTape`, or one of three states that all have the type `NoneTape`:

- None: data.
- A `Quiet`: a parameter, or what came from parameters alone. Its ops are recorded, and join a tape when they meet one.
- `MARKED`: what came from trainable parameters and untraced data. Nothing was recorded, so it may not meet a tape.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Final

from .dtypes import FLOATS
from .errors import TapeError
from .graph import Leaf, Role
from .tape import OwnedTape
from .value import Value


class _Mark(enum.Enum):
    MARKED = enum.auto()


MARKED: Final = _Mark.MARKED
LEAKY: Final = OwnedTape()


class Quiet:
    """One version of a parameter, to which `owner` is a weak reference, or the `sources` of a result of several."""

    __slots__ = ("checked", "owner", "sources", "stale", "trainable")

    # Replaced whenever any parameter changes. A result that was found fresh since then needs no second walk.
    _latest_change: ClassVar[object] = object()

    def __init__(
        self, trainable: bool, sources: tuple[Quiet, ...] = (), owner: Callable[[], object] | None = None
    ) -> None:
        self.trainable, self.sources, self.owner = trainable, sources, owner
        self.stale = False
        self.checked: object = None

    def expire(self) -> None:
        self.stale = True
        Quiet._latest_change = object()

    def is_stale(self) -> bool:
        now = Quiet._latest_change
        if self.sources and not self.stale and self.checked is not now:
            seen, unvisited = {self}, [self]
            while unvisited:
                for source in unvisited.pop().sources:
                    if source.stale:
                        self.stale = True
                        return True
                    if source.checked is not now and source not in seen:
                        seen.add(source)
                        unvisited.append(source)
            for fresh in seen:
                fresh.checked = now
        return self.stale

    def _wants(self, leaf: Leaf) -> bool:
        return leaf.role is Role.TRAINABLE


#: Buffers, and masks and indices computed from parameters: no gradient goes to them, but they aren't data either.
NOT_DATA: Final = Quiet(trainable=False)


def merge(op: str, operands: Sequence[object]) -> Any:
    """The tape of a float result of `operands`, among which what isn't a tensor counts for nothing."""
    owned: OwnedTape | None = None
    marked: int | None = None
    quiet: list[Quiet] = []
    data = trainable = False
    for place, operand in enumerate(operands):
        if not isinstance(operand, Value):
            continue
        tape = operand._tape
        if tape is None:
            data = True
        elif type(tape) is OwnedTape:
            owned = tape if owned is None or owned is tape else owned._join(op, tape)
        elif tape is MARKED:
            marked = place
        elif tape is not NOT_DATA:
            if tape.is_stale() and operand._tape is tape:  # another thread may just have stepped a parameter
                raise TapeError(
                    f"{op}: {_which(place, operands)} was computed from a parameter that has changed since; compute "
                    "it again in each step, or detach() it to keep the old value. To tie weights, share the Parameter"
                )
            trainable |= tape.trainable
            if not quiet or quiet[-1] is not tape:
                quiet.append(tape)
    if owned is not None:
        if marked is not None:
            raise lost_gradient(op, _which(marked, operands))
        return owned
    if marked is not None or (data and trainable):
        return MARKED
    if data:
        return None
    return NOT_DATA if not quiet else quiet[0] if len(quiet) == 1 else Quiet(trainable, tuple(quiet))


def without_gradient(op: str, operands: Sequence[object]) -> Quiet | None:
    """The tape of a mask or an index computed from `operands`."""
    tensors = [operand for operand in operands if isinstance(operand, Value)]
    quiet = [x for x in tensors if type(x._tape) is Quiet]
    if quiet:
        merge(op, quiet)
    return NOT_DATA if len(quiet) == len(tensors) else None


def is_orphan(x: object) -> bool:
    """Whether `x` was computed from a trainable parameter that nothing holds any more, so nothing can train."""
    tape = x._tape if isinstance(x, Value) else None
    return type(tape) is Quiet and tape.trainable and tape.owner is not None and tape.owner() is None


def of_copy(op: str, data: object) -> _Mark | None:
    """The tape of a new tensor that takes its values from `data`, which may be a tensor or lists of them."""
    tape = None
    for x in _tensors_in(data):
        if x._dtype in FLOATS and type(x._tape) is OwnedTape:
            raise TapeError(
                f"{op}: the data holds a traced tensor, whose gradient would be lost; use to(dev), astype, realize or "
                "tydiff.stack, or detach() it"
            )
        if x._tape is MARKED or (type(x._tape) is Quiet and x._tape.trainable):
            tape = MARKED
    return tape


def _tensors_in(data: object) -> Iterator[Value]:
    if isinstance(data, Value):
        yield data
    elif isinstance(data, list | tuple) and not set(map(type, data)) <= {float, int, bool}:
        for item in data:
            yield from _tensors_in(item)


def lost_gradient(op: str, which: str) -> TapeError:
    return TapeError(
        f"{op}: {which} came from trainable parameters and untraced data, so their gradient would be lost; "
        "trace the input that it came from, with traced_like(x), or detach() it"
    )


def _which(place: int, operands: Sequence[object]) -> str:
    if len(operands) == 1:
        return "the tensor"
    return f"the {('left', 'right')[place]} operand" if len(operands) == 2 else f"operand {place + 1}"
