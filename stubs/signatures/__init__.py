"""The table of tydiff's public signatures, and the script that writes the `.pyi` files from it.

`python -m stubs.signatures` writes the files, and with `--check` fails if one is stale. To add an op, add a row to its
family's table. A row is a Python signature, in which a tensor is written `<shape: dtype @tape>`:

    exp(self: <S: Float>) -> <S>
    topk(self: <~N~>, k: K, axis: Axis = -1) -> tuple[<~K~>, <~K~: Index[N] @NoneTape>]

shape
    A list of dims (`<*Ts, A, B>`; `<>` is rank 0), or a whole shape: `S` is that of `self`, `S2` is another.
    A dim that needs arithmetic is `Any`. `Sizes` is a shape that the caller passes.
    `~N~` is a shape with `N` at the place that the `Axis` parameter picks, `~K~` has `K` there instead, and `~~` has
    nothing there. Such a row becomes one overload for each place. `Position` is an `Axis` that can't be a dim's class.
dtype
    `E`, the dtype of `self`, if left out. On `self`, a kind (`Float`, `Number`, `Integer`, `Bits`) limits the op to it.
    `Into[N]` is `Index[N]` or `i64`. A parameter `dtype: type[F] = f32` becomes two overloads.
tape
    If left out, an operand's tape is merged into each result that leaves it out, by as many overloads as that takes.
    `@X` on an operand keeps it out of the merge. An operand `<...> | None = None` is optional.

`variables.py` lists the type variables.
"""
