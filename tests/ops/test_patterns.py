"""`rearrange` and `einsum`, against NumPy, PyTorch and finite differences."""

import numpy as np
import pytest

from tests.support import need
from tydiff import Cpu, Dim, DtypeError, ShapeError, TapeError, boolean, einsum, f16, f64, i32, nn
from tydiff.testing import assert_close, gradcheck


class Batch(Dim): ...


class Seq(Dim): ...


class Heads(Dim): ...


class Width(Dim): ...


@pytest.mark.parametrize(
    ("pattern", "dims", "expected"),
    [
        ("a b c -> a b c", {}, lambda x: x),
        ("a b c -> c a b", {"b": 4}, lambda x: x.transpose(2, 0, 1)),
        ("a b c->(c a)b", {}, lambda x: x.transpose(2, 0, 1).reshape(12, 4)),
        ("a b (h d) -> a h b d", {"h": 2}, lambda x: x.reshape(2, 4, 2, 3).transpose(0, 2, 1, 3)),
        ("a b (h d) -> a b (d h)", {"d": 2}, lambda x: x.reshape(2, 4, 3, 2).swapaxes(2, 3).reshape(2, 4, 6)),
        ("a (p q) (r s) -> (p r) a q s", {"p": 2, "q": 2, "s": 3}, lambda x: np.stack(
            [x[:, 2 * p : 2 * p + 2, 3 * r : 3 * r + 3] for p in range(2) for r in range(2)]
        )),
        ("... last -> last ...", {}, lambda x: np.moveaxis(x, -1, 0)),
        ("a ... -> (...) a", {}, lambda x: x.reshape(2, 24).T),
        ("a b ... c -> (... c) b a ", {}, lambda x: x.T),
        ("a b c -> 1 a () (b 1 c)", {}, lambda x: x.reshape(1, 2, 1, 24)),
        ("pattern self x_1 -> (pattern self x_1)", {"pattern": 2, "self": 4}, np.ravel),
    ],
)  # fmt: skip
def test_rearrange_moves_elements_as_the_pattern_says(dev, pattern, dims, expected):
    x = np.arange(48).reshape(2, 4, 6)
    assert_close(dev.tensor(x, dtype=i32).rearrange(pattern, **dims), expected(x))


def test_rearrange_drops_axes_of_size_one_and_takes_scalars_and_empty_axes(dev):
    assert dev.tensor([[[1], [0]]], dtype=boolean).rearrange("1 a () -> a").tolist() == [True, False]
    assert dev.tensor(3).rearrange(" -> 1 1").rearrange("1 1 ->").item() == 3
    assert dev.ones((0, 6)).rearrange("b (h d) -> h (b d)", h=2).shape == (2, 0)


def test_rearrange_keeps_the_names_of_dims_that_move_whole_or_are_given():
    x = Cpu().ones((Batch(2), Seq(5), Width(12)))
    split = x.rearrange("b s (h d) -> b h s d", h=Heads(3))
    assert list(map(type, split.shape)) == [Batch, Heads, Seq, int]
    assert list(map(type, x.rearrange("b ... (h d) -> (h d) ... (b)", h=3).shape)) == [Width, Seq, Batch]
    assert list(map(type, split.rearrange("b h s d -> d s h b", d=Width(4), s=5).shape)) == [Width, Seq, Heads, Batch]


PRODUCTS = {
    "ij,jk->ik": [(2, 3), (3, 4)],
    "bij, bjk -> bki": [(2, 2, 3), (2, 3, 4)],
    "bhsd,bhmd->bhsm": [(2, 3, 2, 4), (2, 3, 5, 4)],
    "ij->ij": [(2, 3)],
    "ji": [(2, 3)],
    "bA,Ca": [(2, 3), (4, 1)],
    "ii": [(3, 3)],
    "iji->ij": [(3, 2, 3)],
    "iii,ijj->j": [(2, 2, 2), (2, 3, 3)],
    "i,i": [(3,), (3,)],
    "i,j->ji": [(3,), (2,)],
    "ij,ij->ij": [(2, 3), (2, 3)],
    "ab,cd->": [(2, 3), (4, 2)],
    ",i->i": [(), (3,)],
    "->": [()],
    "...ii ->...i": [(2, 3, 3)],
    "...ij,...jk": [(2, 2, 3, 4), (2, 4, 3)],
    "i...,j->j...i": [(2, 3, 4), (2,)],
    "ab,cd,bc->ad": [(2, 3), (4, 2), (3, 4)],
    "bi,oij,bj,b->bo": [(2, 3), (2, 3, 4), (2, 4), (2,)],
    "ij,jk->ki": [(2, 0), (0, 3)],
    "bii,bi->b": [(2, 0, 0), (2, 0)],
    "bij,bj->bi": [(0, 2, 3), (0, 3)],
}


@pytest.mark.parametrize(("pattern", "shapes"), PRODUCTS.items(), ids=PRODUCTS)
def test_einsum_matches_numpy_and_has_gradients_to_second_order(dev, pattern, shapes, monkeypatch):
    monkeypatch.setattr("tydiff.testing._PROBES", 2)
    inputs = [dev.sample_normal(shape) for shape in shapes]
    assert_close(einsum(pattern, *inputs), np.einsum(pattern, *(x.numpy().astype(float) for x in inputs)))
    assert gradcheck(lambda *inputs: einsum(pattern, *inputs).sin(), *inputs, order=2 if len(shapes) < 3 else 1)


def test_rearrange_has_gradients_to_second_order(dev):
    x = dev.sample_normal((2, 6))
    assert gradcheck(lambda x: x.rearrange("a (b c) -> c (b a)", b=2).sin(), x, order=2)


def test_random_patterns_match_pytorch_in_values_and_gradients(dev):
    torch, rng = need("torch"), np.random.default_rng(0)
    for _ in range(60):
        size = dict(zip("abcde", rng.integers(1, 4, 5).tolist()))
        terms = ["".join(rng.choice(list(size), rng.integers(5))) for _ in range(rng.integers(1, 5))]
        used = sorted(set("".join(terms)))
        pattern = ",".join(terms) + "->" + "".join(rng.permutation(used)[: rng.integers(len(used) + 1)])
        arrays = [rng.standard_normal([size[name] for name in term]) for term in terms]
        ours = [dev.tensor(array, dtype=f64).leaky_trace() for array in arrays]
        theirs = [torch.tensor(array, requires_grad=True) for array in arrays]
        y, expected = einsum(pattern, *ours), torch.einsum(pattern, *theirs)
        assert_close(y, expected.detach().numpy())
        grads = y.sin().sum().backward()
        expected.sin().sum().backward()
        for x, peer in zip(ours, theirs):
            assert_close(grads.get(x), peer.grad.numpy())


@pytest.mark.parametrize(
    ("words", "letters", "shapes"),
    [
        ("batch i j, batch j k -> batch i k", "bij,bjk->bik", [(2, 2, 3), (2, 3, 4)]),
        ("row col, col -> row", "ij,j->i", [(2, 3), (3,)]),
        ("row, col -> row col", "i,j->ij", [(2,), (3,)]),
        ("width, width ->", "i,i->", [(3,), (3,)]),
        ("... dim, ... dim -> ...", "...d,...d->...", [(2, 2, 3), (2, 2, 3)]),
        ("x_1 x_1 other", "iij", [(2, 2, 3)]),
        ("... last -> last", "abc->c", [(2, 2, 3)]),
    ],
)
def test_names_mean_what_letters_do(words, letters, shapes):
    dev = Cpu(seed=0)
    inputs = [dev.sample_normal(shape) for shape in shapes]
    assert_close(einsum(words, *inputs), np.einsum(letters, *(x.numpy() for x in inputs)))


def test_einsum_takes_integers_and_sums_f16_in_f32(dev):
    x = dev.tensor([[1, 2], [3, 4]], dtype=i32)
    assert_close(einsum("ij,jk->k", x, x), dev.tensor([22, 32], dtype=i32))
    ones = dev.ones((5000,), f16)
    assert einsum("i,i", ones, ones).item() == einsum("i->", ones).item() == 5000


def test_einsum_does_not_multiply_in_the_order_written_where_that_is_too_large_to_hold():
    dev = Cpu()
    wide, tall = dev.ones((1_000_000, 1)), dev.ones((1, 1_000_000))
    assert einsum("ab,bc,cd->ad", wide, tall, wide).shape == (1_000_000, 1)


def test_in_einsum_the_name_of_a_dim_wins():
    dev = Cpu()
    y = einsum("bs,bw->bws", dev.ones((2, Seq(3))), dev.ones((Batch(2), 4)))
    assert list(map(type, y.shape)) == [Batch, int, Seq]


def test_einsum_merges_tapes_and_loses_no_parameter():
    dev = Cpu()
    x, weight = dev.tensor([1, 2]), nn.Parameter(dev.tensor([3, 4]))
    assert einsum("i,i,i", weight, x.leaky_trace(), weight).backward().get(weight).tolist() == [6, 16]
    assert (einsum("i->i", weight) * x.leaky_trace()).sum().backward().get(weight).tolist() == [1, 2]
    with pytest.raises(TapeError, match="gradient would be lost"):
        einsum("i,i", x, weight).leaky_trace()


@pytest.mark.parametrize(
    ("pattern", "dims", "message"),
    [
        ("b s w", {}, "needs one ->"),
        (None, {}, "is a string such as"),
        ("b s -> s b", {}, r"'b s' names 2 axes, but \(Batch=2, Seq=5, Width=12\) has 3; name each axis"),
        ("a b c d ... -> a b c d ...", {}, "names 4 axes"),
        ("b s w -> b s", {}, "w is only on the left"),
        ("b s w -> b s w e", {}, "e is only on the right"),
        ("b ... -> b", {}, r"\.\.\. is only on the left"),
        ("b b w -> b w", {}, "b stands twice on the left"),
        ("b s (h d -> b s h d", {}, "isn't closed"),
        ("b s ((h) d) -> b s h d", {}, "nest, or don't pair up"),
        ("b s (2 d) -> b s 2 d", {}, "can't hold '2'; name the axis"),
        ("b, s, w -> w s b", {}, "can't hold ','"),
        ("b (...) -> b ...", {}, "in brackets on the left"),
        ("b s (h d) -> b s h d", {}, "sizes of h and d in .* unknown; give all but one"),
        ("b s (h d) -> b s h d", {"h": 5}, r"Width=12 in .* doesn't divide into \(h d\) with h=5"),
        ("b s (h d) -> b s h d", {"h": 0}, "doesn't divide"),
        ("b s (h d) -> b s h d", {"h": 3, "d": 3}, r"\(h d\) with h=3, d=3 doesn't match Width=12"),
        ("b s (h d) -> b s h d", {"h": -1}, "h must be 0 or more"),
        ("b s (h d) -> b s h d", {"h": Heads}, "the class Heads, not a dim"),
        ("b s w -> w s b", {"h": 3}, "h is given, but isn't in"),
        ("b s w -> w s b", {"s": Heads(5)}, "only the names differ"),
        ("1 s w -> s w", {}, "1 doesn't match Batch=2"),
    ],
)
def test_a_mistake_in_rearrange_is_named(pattern, dims, message):
    with pytest.raises(ShapeError, match=f"^rearrange: .*{message}"):
        Cpu().ones((Batch(2), Seq(5), Width(12))).rearrange(pattern, **dims)


@pytest.mark.parametrize(
    ("pattern", "shapes", "message"),
    [
        ("ij,jk->ik", [(2, Seq(3)), (Width(4), 2)], r"j is Seq=3 in \(2, Seq=3\), but Width=4 in \(Width=4, 2\)"),
        ("i,i,i", [(3,), (Seq(3),), (Width(3),)], r"i is Seq=3 in \(Seq=3,\).*only the names differ"),
        ("ij,ij->ij", [(2, 1), (2, 3)], "never stretch"),
        ("...i,...i", [(1, 3), (2, 3)], "never stretch"),
        ("ii", [(2, 3)], "i is 2 in"),
        ("ij,jk->ik", [(2, 3)], "for 2 operands, got 1"),
        ("", [], "for 1 operand, got 0"),
        ("ij,jk->ik", [(2,), (2,)], "'ij' names 2 axes"),
        ("ij->ik", [(2, 3)], "k is in the result .* no operand"),
        ("ij->ii", [(2, 3)], "i stands twice in the result"),
        ("i1->i", [(2, 3)], "can't hold '1'"),
        ("i..->i", [(2, 3)], r"can't hold '\.'"),
        ("ij->j->i", [(2, 3)], "can't hold '-'"),
        ("a (b c) -> a", [(2, 3)], r"can't hold '\('"),
        ("...i...", [(2, 3)], "stands twice in one term"),
    ],
)
def test_a_mistake_in_einsum_is_named(pattern, shapes, message):
    with pytest.raises(ShapeError, match=f"^einsum: .*{message}"):
        einsum(pattern, *map(Cpu().ones, shapes))


def test_einsum_checks_its_operands():
    x = Cpu().ones((2,))
    with pytest.raises(ShapeError, match="the pattern comes first"):
        einsum(x, x, "i,i")
    for other, message in [(x.astype(f64), "never promote"), (x > 0, "needs floats or integers"), ([1], "a tensor")]:
        with pytest.raises(DtypeError, match=message):
            einsum("i,i", x, other)
