"""The errors that tydiff raises. Each message names the op, what it got, and the way out."""


class ShapeError(ValueError):
    """Shapes, dims, an axis or a count don't fit."""


class DtypeError(TypeError):
    """A dtype doesn't fit the op, the other operand or the data."""


class DeviceError(RuntimeError):
    """A device is missing, or tensors of two devices met."""


class TapeError(RuntimeError):
    """A gradient is not there, or would be lost."""


class CheckpointError(RuntimeError):
    """A checkpoint can't be read or written, or doesn't fit the model."""


class DistributedError(RuntimeError):
    """MPI is missing, or the ranks of a job differ in their models or their calls."""


class NanError(FloatingPointError):
    """An op gave a NaN under `detect_nan`."""
