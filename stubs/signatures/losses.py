"""The functions of `tydiff.losses`."""

from .expand import each, rows

_PAIR = "prediction: <S2: F>, target: <S2: F>"
_LABELLED = "ignore_index: int | None = None, weight: <N: F> | None = None, label_smoothing: float = 0.0"

#: Each result has the shape that `reduction="none"` gives.
_REDUCED = [
    *each("mse mae", f"OP({_PAIR}, *, REDUCTION) -> <S2: F>"),
    *rows(f"""
huber({_PAIR}, *, delta: float = 1.0, REDUCTION) -> <S2: F>
smooth_l1({_PAIR}, *, beta: float = 1.0, REDUCTION) -> <S2: F>
kl_div(log_probabilities: <S2: F>, target: <S2: F>, *, REDUCTION) -> <S2: F>
binary_cross_entropy(logits: <S2: F>, target: <S2: F>, *, REDUCTION) -> <S2: F>
soft_cross_entropy(logits: <*Ts, N: F>, probabilities: <*Ts, N: F>, *, REDUCTION) -> <*Ts: F>
soft_cross_entropy(logits: <int, ...: F>, probabilities: <int, ...: F>, *, REDUCTION) -> <int, ...: F>
cross_entropy(logits: <*Ts, N: F>, labels: <*Ts: Into[N]>, *, REDUCTION, {_LABELLED}) -> <*Ts: F>
cross_entropy(logits: <int, ...: F>, labels: <S2: Into[M]>, *, REDUCTION, {_LABELLED}) -> <S2: F>
"""),
]

FUNCTIONS = [
    *(
        row.partition(" -> ")[0].replace("REDUCTION", 'reduction: Literal["mean", "sum"] = "mean"') + " -> <: F>"
        for row in _REDUCED
    ),
    *(row.replace("REDUCTION", 'reduction: Literal["none"]') for row in _REDUCED),
    'kl_div(log_probabilities: <S2: F>, target: <S2: F>, *, reduction: Literal["batchmean"]) -> <: F>',
    f"rmse({_PAIR}) -> <: F>",
]
