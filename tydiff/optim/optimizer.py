"""What the optimizers share: their parameters, settings and state, and the step around the kernel."""

from __future__ import annotations

import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, TypeAlias

from ..debugging import WATCHERS, check
from ..devices import Array
from ..dtypes import f32, f64
from ..errors import TapeError
from ..graph import Role
from ..nn.module import AnyParameter, Module
from ..nn.state import Erased, fitted, refuse
from ..parameter import Parameter
from ..tape import Gradients
from ..value import wrap

Settings: TypeAlias = dict[str, Any]
#: The factor on the learning rate, from the number of steps taken so far.
Schedule: TypeAlias = Callable[[int], float]


class _Parameter(Protocol):
    """A `Parameter` of any type."""

    @property
    def frozen(self) -> bool: ...


Trained: TypeAlias = Module | Mapping[str, _Parameter] | Iterable[_Parameter]


class State(NamedTuple):
    """All that an optimizer needs to go on: its moments, named `<parameter>.<moment>`, and data that JSON can hold."""

    tensors: dict[str, Erased]
    settings: dict[str, object]


class Slot:
    """One parameter's part of an optimizer. A moment is None where the settings don't use it, and before any step."""

    __slots__ = ("moments", "overrides", "parameter", "settings", "shared", "steps")

    def __init__(self, parameter: AnyParameter, defaults: Settings, overrides: Settings) -> None:
        self.parameter, self.overrides = parameter, overrides
        self.settings = defaults | overrides
        self.steps = 0
        self.moments: list[Array] = []
        # Kernels overwrite moments, so those that a `State` holds too are copied at the next step.
        self.shared = False

    @property
    def dtype(self) -> Any:
        return f64 if self.parameter.dtype is f64 else f32


class Load(NamedTuple):
    """A state that has been checked and converted. Only `commit` changes the optimizer."""

    problems: list[str]
    commit: Callable[[], None]


class Optimizer(ABC):
    """The base of `Sgd`, `Adam`, `AdamW` and `RMSprop`. Each trains the parameters that its model has when it is made.

    `schedule` scales the learning rate by a function of the steps taken. `overrides` gives other settings to the
    parameters whose names match a pattern, in which `*` is any text; a later pattern wins.

    >>> model = nn.Linear(dev, 2, 1)
    >>> opt = optim.AdamW(model, lr=0.5, schedule=optim.Warmup(4), overrides={"*bias": {"weight_decay": 0}})
    >>> opt.step(model(dev.ones((2,)).leaky_trace()).sum().backward())
    >>> opt.steps, opt.scheduled_lr
    (1, 0.25)
    """

    #: PyTorch's names for the moments, in the order that the kernel takes them.
    _MOMENTS: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        model: Trained,
        defaults: Mapping[str, object],
        schedule: Schedule | None,
        overrides: Mapping[str, Mapping[str, object]] | None,
    ) -> None:
        self._op = op = type(self).__name__
        if not (schedule is None or (callable(schedule) and not isinstance(schedule, type))):
            raise TypeError(f"{op}: schedule must be a function of the step, such as Warmup(100), got {schedule!r}")
        self.schedule = schedule
        self._steps = 0
        self._defaults: Settings = dict(defaults)
        self._defaults = self._checked(defaults)
        parameters = _named(op, model)
        special = _matched(op, model, parameters, overrides or {})
        self._slots = {name: self._slot(p, self._defaults, special[name]) for name, p in parameters.items()}
        self._uses(self._defaults)  # they must go together even if every parameter overrides them

    @abstractmethod
    def _uses(self, settings: Settings) -> tuple[bool, ...]:
        """Which of the moments these settings need. It raises ValueError if they don't go together."""

    @abstractmethod
    def _update(self, slot: Slot, g: Array, lr: float) -> Any:
        """Runs the kernel, and gives the new parameter, then the new moments."""

    @property
    def lr(self) -> float:
        """The learning rate, before the schedule. Setting it leaves alone those that `overrides` gave."""
        return float(self._defaults["lr"])

    @lr.setter
    def lr(self, lr: float) -> None:
        self._defaults |= self._checked({"lr": lr})
        for slot in self._slots.values():
            slot.settings = self._defaults | slot.overrides

    @property
    def scheduled_lr(self) -> float:
        """The learning rate of the next step."""
        return self.lr * self._factor()

    @property
    def steps(self) -> int:
        """How many steps have been taken."""
        return self._steps

    def step(self, grads: Gradients) -> None:
        """Moves each parameter that has a gradient in `grads`, and skips the others. It doesn't clear the store."""
        if type(grads) is not Gradients:
            raise TypeError(f"{self._op}.step: takes what loss.backward() returns, got {type(grads).__name__}")
        factor = self._factor()
        work = [
            (slot, g)
            for slot in self._slots.values()
            if (leaf := slot.parameter._leaf).role is Role.TRAINABLE and (g := grads._array(leaf)) is not None
        ]
        if not (work or grads._leaky or any(slot.parameter._leaf in grads._named for slot in self._slots.values())):
            raise TapeError(
                f"{self._op}.step: the store names none of this optimizer's parameters; make it with alloc_grads() "
                "on the model that the optimizer was given"
            )
        for slot, _ in work:
            if slot.shared or not slot.steps:
                self._own_moments(slot)
        for slot, g in work:
            value, *slot.moments = self._update(slot, g, slot.settings["lr"] * factor)
            slot.parameter._replace(value)
            slot.steps += 1
        self._steps += 1
        for name, slot in self._slots.items() if WATCHERS else ():
            check(f"{self._op}.step", name, slot.parameter._kernels, slot.parameter._data)

    def state_dict(self) -> State:
        """A snapshot of the moments, the settings and the step counts. A schedule has no state but `steps`."""
        tensors: dict[str, Any] = {}
        for name, slot in self._slots.items():
            slot.shared, p = True, slot.parameter
            for moment, array in zip(self._MOMENTS, slot.moments if slot.steps else ()):
                if array is not None:
                    tensors[f"{name}.{moment}"] = wrap(array, p.shape, slot.dtype, p)
        each = {name: {"steps": s.steps, "overrides": _as_json(s.overrides)} for name, s in self._slots.items()}
        return State(
            tensors, {"kind": self._op, "steps": self._steps, "defaults": _as_json(self._defaults), "parameters": each}
        )

    def load_state_dict(self, state: State) -> None:
        """Takes over a `state_dict()`, settings included: all of it, or none. CheckpointError lists every mismatch."""
        if not isinstance(state, tuple) or len(state) != 2 or not isinstance(state[0], Mapping):
            raise TypeError(f"{self._op}.load_state_dict: takes what state_dict() returns, got {type(state).__name__}")
        load = self._staged(*state)
        refuse(f"{self._op}.load_state_dict", load.problems)
        load.commit()

    def __repr__(self) -> str:
        return f"{self._op}({', '.join(f'{name}={value}' for name, value in self._defaults.items())})"

    if not TYPE_CHECKING:  # a checker would take it to allow any name

        def __setattr__(self, name: str, value: object) -> None:
            if name != "lr" and name in self.__dict__.get("_defaults", ()):
                raise AttributeError(f"{self._op}: only lr can be set later; give {name} to the constructor")
            super().__setattr__(name, value)

    def _layout(self) -> dict[str, tuple[int, ...]]:
        """The shape of every tensor that a state for this optimizer could hold."""
        return {f"{name}.{m}": slot.parameter.shape for name, slot in self._slots.items() for m in self._MOMENTS}

    def _staged(self, tensors: Mapping[str, object], settings: Any) -> Load:
        problems: list[str] = []
        try:
            if settings["kind"] != self._op:
                return Load([f"the state is that of {settings['kind']}, not {self._op}"], lambda: None)
            steps, defaults = _count(settings["steps"]), self._defaults | self._checked(settings["defaults"])
            saved, slots = settings["parameters"], {}
            for name, own in self._slots.items():
                if name in saved:
                    slots[name] = self._slot(own.parameter, defaults, saved[name]["overrides"])
                    slots[name].steps = _count(saved[name]["steps"])
            problems += [f"{name}: missing from the optimizer's state" for name in self._slots if name not in saved]
            problems += [f"{name}: the optimizer has no such parameter" for name in saved if name not in slots]
        except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
            return Load([f"the optimizer's settings are damaged: {error!r}"], lambda: None)

        unused = dict(tensors)
        for name, slot in slots.items():
            slot.shared = True
            for moment, used in zip(self._MOMENTS, self._uses(slot.settings) if slot.steps else ()):
                key, value = f"{name}.{moment}", None
                if used and key in unused:
                    value = fitted(key, unused.pop(key), slot.parameter, slot.dtype, problems)
                elif used:
                    problems.append(f"{key}: missing")
                slot.moments.append(None if value is None else value._data)
        problems += [f"{key}: the optimizer has no such moment" for key in unused]

        def commit() -> None:
            self._steps, self._defaults, self._slots = steps, defaults, slots

        return Load(problems, commit)

    def _slot(self, parameter: AnyParameter, defaults: Settings, overrides: Mapping[str, object]) -> Slot:
        slot = Slot(parameter, defaults, self._checked(overrides))
        self._uses(slot.settings)
        return slot

    def _checked(self, settings: Mapping[str, object]) -> Settings:
        for name in settings.keys() - self._defaults.keys():
            raise ValueError(f"{self._op}: there is no setting {name!r}; it has {', '.join(self._defaults)}")
        return {name: _setting(self._op, name, value) for name, value in settings.items()}

    def _factor(self) -> float:
        if self.schedule is None:
            return 1.0
        return _number(self._op, f"the schedule's factor at step {self._steps}", self.schedule(self._steps))

    def _own_moments(self, slot: Slot) -> None:
        k, shape, dtype = slot.parameter._kernels, slot.parameter._data.shape, slot.dtype._numpy
        if slot.steps:
            slot.moments = [None if m is None else k.copy(m) for m in slot.moments]
        else:
            slot.moments = [k.full(shape=shape, value=0, dtype=dtype) if u else None for u in self._uses(slot.settings)]
        slot.shared = False


def _named(op: str, model: Any) -> dict[str, AnyParameter]:
    """The parameters by name, each once."""
    if isinstance(model, Module):
        model = model.parameters()
    elif isinstance(model, Parameter) or not isinstance(model, Iterable):
        raise TypeError(f"{op}: takes an nn.Module, or a dict or list of parameters, got {type(model).__name__}")
    first: dict[int, tuple[str, AnyParameter]] = {}
    for name, p in model.items() if isinstance(model, Mapping) else enumerate(model):
        if not isinstance(p, Parameter):
            raise TypeError(f"{op}: item {name!r} is a {type(p).__name__}, not a parameter; {_way_out(p)}")
        first.setdefault(id(p), (str(name), p))
    if not first:
        raise ValueError(f"{op}: the model has no parameters; wrap the tensors to train in nn.Parameter")
    return dict(first.values())


def _way_out(item: object) -> str:
    if isinstance(item, Module):
        return "make several models attributes of one nn.Module"
    return "give groups their settings with overrides=" if isinstance(item, Mapping) else "wrap it in nn.Parameter"


def _matched(
    op: str, model: object, parameters: Mapping[str, AnyParameter], overrides: Mapping[str, Mapping[str, object]]
) -> dict[str, Settings]:
    """Each parameter's overrides. A tied one answers to any of its names."""
    aliases = model._variables() if isinstance(model, Module) else parameters
    special: dict[int, Settings] = {id(p): {} for p in parameters.values()}
    for pattern, settings in overrides.items():
        if not (isinstance(pattern, str) and isinstance(settings, Mapping)):
            raise TypeError(f'{op}: overrides maps patterns to dicts of settings, as in {{"*bias": {{"lr": 0.1}}}}')
        found = [id(p) for name, p in aliases.items() if name == pattern or fnmatchcase(name, pattern)]
        if not special.keys() & found:
            some = ", ".join(list(parameters)[:4])
            raise ValueError(f"{op}: the pattern {pattern!r} in overrides matches no parameter; names are like {some}")
        for key in special.keys() & found:
            special[key].update(settings)
    return {name: special[id(p)] for name, p in parameters.items()}


def _setting(op: str, name: str, value: Any) -> object:
    if name in ("nesterov", "maximize", "amsgrad", "centered"):
        return bool(value)
    if name != "betas":
        return _number(op, name, value)
    if not isinstance(value, tuple | list) or len(value) != 2 or not all(_number(op, name, b) < 1 for b in value):
        raise ValueError(f"{op}: betas must be two numbers from 0 to below 1, got {value!r}")
    return tuple(map(float, value))


def _number(op: str, what: str, value: object) -> float:
    if not isinstance(value, float | int | numbers.Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{op}: {what} must be a finite number of 0 or more, got {value!r}")
    return float(value)


def _count(value: object) -> int:
    if type(value) is not int or not 0 <= value < 2**63:
        raise ValueError(f"a count of steps is {value!r}")
    return value


def _as_json(settings: Settings) -> Settings:
    return {name: list(value) if isinstance(value, tuple) else value for name, value in settings.items()}
