"""Convolutions, pools and upscaling, against PyTorch, plain loops and finite differences."""

import numpy as np
import pytest

from tests.support import need, peak_bytes
from tydiff import Cpu, Dim, DtypeError, ShapeError, boolean, f16, f32, f64, i8, i64, u8
from tydiff.testing import assert_close, gradcheck


class Batch(Dim): ...


class Rgb(Dim): ...


class Maps(Dim): ...


class Height(Dim): ...


class Width(Dim): ...


def agree(dev, ours, theirs, *arrays, dtype=f64, tolerance=1e-9):
    """Two functions give the same values, and the same gradients for a random seed."""
    torch = need("torch")
    tensors = [dev.tensor(array, dtype=dtype).leaky_trace() for array in arrays]
    peers = [torch.tensor(x.numpy().astype(np.float64), requires_grad=True) for x in tensors]
    y, expected = ours(*tensors), theirs(*peers)
    seed = dev.tensor(np.random.default_rng(0).standard_normal(expected.shape), dtype=dtype)
    expected.backward(torch.tensor(seed.numpy().astype(np.float64)))
    grads = (y * seed).sum().backward()
    for got, wanted in [(y, expected.detach()), *((grads.get(x), peer.grad) for x, peer in zip(tensors, peers))]:
        assert got.numpy().dtype == seed.numpy().dtype
        assert_close(got, wanted.numpy(), rtol=tolerance, atol=tolerance)


def draws(rng, low, high, axes=2):
    return tuple(rng.integers(low, high + 1, axes).tolist())


def convolutions(count, axes=2):
    """Random inputs, weights and options that fit each other."""
    rng = np.random.default_rng(axes)
    for _ in range(count):
        kernel, stride, dilation = (
            draws(rng, 1, 4, axes),
            draws(rng, 1, rng.integers(1, 4), axes),
            draws(rng, 1, 2, axes),
        )
        padding, (groups, inp, out) = draws(rng, 0, 3, axes), draws(rng, 1, 3, 3)
        size = [max(d * (k - 1) + 1 - 2 * p, 1) + rng.integers(6) for k, d, p in zip(kernel, dilation, padding)]
        x = rng.standard_normal((*draws(rng, 1, 3, rng.integers(2)), groups * inp, *size))
        weight, bias = rng.standard_normal((groups * out, inp, *kernel)), rng.standard_normal(groups * out)
        yield x, weight, bias, (stride, padding, dilation, groups)


def pools(count):
    """Random inputs full of ties, and options that fit them."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        kernel = draws(rng, 1, 4)
        stride, padding = (
            [None, draws(rng, 1, 3)][rng.integers(2)],
            tuple(int(rng.integers(k // 2 + 1)) for k in kernel),
        )
        shape = (*draws(rng, 1, 3, rng.integers(1, 3)), *(2 * k + rng.integers(4) for k in kernel))
        yield rng.integers(-2, 3, shape).astype(float), kernel, stride, padding, draws(rng, 1, rng.integers(1, 3))


PRECISIONS = pytest.mark.parametrize(("dtype", "tolerance"), [(f64, 1e-9), (f32, 2e-5)])


@pytest.fixture(params=["whole", "in pieces"])
def pieces(request, dev, monkeypatch):
    """Has the kernels cut even small images, along every axis."""
    if request.param == "in pieces":
        monkeypatch.setattr("tydiff.devices.fused.images._FEWEST_WINDOWS", 5)
        monkeypatch.setattr(dev.zeros(())._kernels, "working_bytes", lambda: 0)
    return 8 if request.param == "in pieces" else 40


@PRECISIONS
@pytest.mark.parametrize("axes", [1, 2])
def test_convolutions_match_pytorch(dev, pieces, axes, dtype, tolerance):
    theirs = getattr(need("torch").nn.functional, f"conv{axes}d")
    for *arrays, options in convolutions(pieces, axes):
        agree(
            dev,
            lambda x, w, b, o=options: getattr(x, f"conv{axes}d")(w, *o, bias=b),
            lambda x, w, b, o=options: theirs(x, w, b, *o),
            *arrays,
            dtype=dtype,
            tolerance=tolerance,
        )


@PRECISIONS
def test_transposed_convolutions_match_pytorch(dev, pieces, dtype, tolerance):
    functional, rng = need("torch").nn.functional, np.random.default_rng(0)
    for x, weight, _, (stride, padding, dilation, groups) in convolutions(pieces):
        options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        options["output_padding"] = tuple(int(rng.integers(max(pair))) for pair in zip(stride, dilation))
        agree(
            dev,
            lambda x, w, b, o=options: x.conv_transpose2d(w, bias=b, **o),
            lambda x, w, b, o=options: functional.conv_transpose2d(x, w, b, **o),
            dev.tensor(x)
            .conv2d(dev.tensor(weight), stride, padding, dilation, groups)
            .numpy()
            .repeat(2, -1)
            .repeat(2, -2)
            / 8,
            weight,
            rng.standard_normal(x.shape[-3]),
            dtype=dtype,
            tolerance=tolerance,
        )


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("padding", ["same", "valid"])
def test_named_padding_matches_pytorch(dev, padding):
    functional, rng = need("torch").nn.functional, np.random.default_rng(0)
    for kernel, dilation in [((3, 3), 1), ((2, 4), 1), ((2, 3), (3, 2))]:
        agree(
            dev,
            lambda x, w, d=dilation: x.conv2d(w, 1, padding, d),
            lambda x, w, d=dilation: functional.conv2d(x, w, None, 1, padding, d),
            rng.standard_normal((2, 2, 6, 5)),
            rng.standard_normal((3, 2, *kernel)),
        )


@pytest.mark.parametrize(
    ("shape", "weight", "options"),
    [
        ((9, 32, 28, 28), (32, 32, 3, 3), (1, 1)),  # several images to a piece
        ((1, 24, 150, 90), (5, 24, 3, 3), (1, 1)),  # several pieces to an image
        ((2, 3, 32, 48), (20, 3, 16, 16), (16, 0)),  # patches that tile the image
        ((3, 4, 7, 7), (6, 4, 7, 7), (1, 0)),  # one window
        ((3, 70, 5, 5), (300, 70, 1, 1), (1, 0)),
        ((2, 20, 9, 9), (20, 1, 3, 3), (2, 1, 1, 20)),  # depthwise
    ],
)
def test_the_layers_of_real_networks_match_pytorch(dev, shape, weight, options):
    conv2d, rng = need("torch").nn.functional.conv2d, np.random.default_rng(0)
    arrays = rng.standard_normal(shape), rng.standard_normal(weight)
    agree(
        dev,
        lambda x, w: x.conv2d(w, *options),
        lambda x, w: conv2d(x, w, None, *options),
        *arrays,
        dtype=f32,
        tolerance=5e-4,
    )


def test_conv2d_matches_a_plain_loop(dev):
    rng = np.random.default_rng(0)
    x, weight = rng.standard_normal((2, 4, 6, 7)), rng.standard_normal((6, 2, 2, 3))
    padded, expected = np.pad(x, ((0, 0), (0, 0), (1, 1), (2, 2))), np.zeros((2, 6, 4, 7))
    for n, o, i, j in np.ndindex(expected.shape):
        patch = padded[n, o // 3 * 2 : o // 3 * 2 + 2, 2 * i : 2 * i + 2, j : j + 5 : 2]
        expected[n, o, i, j] = (patch * weight[o]).sum()
    assert_close(dev.tensor(x).conv2d(dev.tensor(weight), (2, 1), (1, 2), (1, 2), 2), expected)


@pytest.mark.parametrize("special", [None, np.nan, np.inf])
def test_max_and_min_pools_match_pytorch_at_ties_nans_and_infinities(dev, pieces, special):
    max_pool2d = need("torch").nn.functional.max_pool2d
    for x, *options in pools(pieces // 2):
        if special is not None:
            x = np.where(x > 0, special, np.where(x < 0, -special, x))
        close = {"dtype": f32, "tolerance": 1e-5}
        agree(dev, lambda x, o=options: x.max_pool2d(*o), lambda x, o=options: max_pool2d(x, *o), x, **close)
        agree(dev, lambda x, o=options: x.min_pool2d(*o), lambda x, o=options: -max_pool2d(-x, *o), x, **close)


def test_the_first_of_a_tie_gets_the_gradient_and_padding_never_wins(dev):
    x = dev.full((1, 2, 2), -np.inf).leaky_trace()
    assert x.max_pool2d(3, 1, 1).sum().backward().get(x).tolist() == [[[4, 0], [0, 0]]]
    for dtype, least, greatest in [(i8, -128, 127), (u8, 0, 255), (i64, -(2**63), 2**63 - 1)]:
        ends = dev.tensor([[[least, greatest]]], dtype=dtype)
        assert ends.max_pool2d(2, 1, 1).tolist() == [[[least, greatest, greatest]] * 2]
        assert ends.min_pool2d(2, 1, 1).tolist() == [[[least, least, greatest]] * 2]


@pytest.mark.parametrize("length", [126, 127, 128, 129, 32767, 32768])
def test_max_pool_finds_the_last_place_of_an_image_of_any_area(dev, length):
    x = np.arange(2.0 * length).reshape(2, 1, length)
    assert_close(dev.tensor(x).max_pool2d((1, 3), 1, (0, 1)), np.minimum(x + 1, x[..., -1:]))


@pytest.mark.parametrize("counted", [True, False])
def test_avg_pool_matches_pytorch(dev, pieces, counted):
    avg_pool2d = need("torch").nn.functional.avg_pool2d
    for x, *options, _ in pools(pieces):
        agree(
            dev,
            lambda x, o=options: x.avg_pool2d(*o, count_include_pad=counted),
            lambda x, o=options: avg_pool2d(x, *o, count_include_pad=counted),
            x,
        )


@pytest.mark.parametrize(("mode", "corners"), [("nearest", None), ("bilinear", False), ("bilinear", True)])
def test_upscale_matches_pytorch(dev, mode, corners):
    interpolate, rng = need("torch").nn.functional.interpolate, np.random.default_rng(0)
    for _ in range(12):
        x, scale, size = rng.standard_normal((2, 2, *draws(rng, 1, 14))), draws(rng, 1, 3), draws(rng, 1, 46)
        for ours, theirs in [({"scale": scale}, {"scale_factor": scale}), ({"size": size}, {"size": size})]:
            agree(
                dev,
                lambda x, o=ours: x.upscale2d(mode=mode, align_corners=bool(corners), **o),
                lambda x, o=theirs: interpolate(x, mode=mode, align_corners=corners, **o),
                x,
            )


@pytest.mark.parametrize(("n", "scale"), [(2, 41), (2, 47), (2, 55), (2, 61), (3, 41)])
def test_a_whole_scale_repeats_each_pixel_equally_where_pytorchs_rounding_does_not(dev, n, scale):
    x = dev.tensor([[range(n)]])
    for y in (x.upscale2d((1, scale)), x.upscale2d(size=(1, n * scale))):
        assert y.tolist() == [[[place // scale for place in range(n * scale)]]]


def test_nearest_upscaling_takes_any_dtype(dev):
    assert dev.tensor([[[1, 0]]], dtype=boolean).upscale2d(2).tolist() == [[[True, True, False, False]] * 2]


IMAGE = (2, 2, 4, 5)
OPS = {
    "conv1d": (lambda x, w, b: x.conv1d(w, 2, 1, bias=b), (2, 2, 6), (3, 2, 3), (3,)),
    "conv2d": (lambda x, w, b: x.conv2d(w, padding=1, bias=b), IMAGE, (2, 2, 2, 3), (2,)),
    "strided": (lambda x, w: x.conv2d(w, 2, 1, (1, 2), 2), IMAGE, (4, 1, 2, 2)),
    "transposed": (lambda x, w, b: x.conv_transpose2d(w, 2, 1, bias=b, output_padding=1), IMAGE, (2, 1, 3, 2), (1,)),
    "max": (lambda x: x.max_pool2d(3, 2, 1), IMAGE),
    "min": (lambda x: x.min_pool2d(2), IMAGE),
    "avg": (lambda x: x.avg_pool2d(3, 2, 1, count_include_pad=False), IMAGE),
    "nearest": (lambda x: x.upscale2d(2), IMAGE),
    "bilinear": (lambda x: x.upscale2d((2, 1), "bilinear"), IMAGE),
    "unchanged": (lambda x: x.upscale2d(1, "bilinear"), IMAGE),
}
EACH_OP = pytest.mark.parametrize(("f", "shapes"), [(f, shapes) for f, *shapes in OPS.values()], ids=OPS)


@EACH_OP
def test_gradients_to_second_order_and_in_forward_mode(dev, f, shapes, monkeypatch):
    monkeypatch.setattr("tydiff.testing._PROBES", 3)
    assert gradcheck(lambda *inputs: f(*inputs).sin(), *map(dev.sample_normal, shapes), order=2)


@EACH_OP
def test_an_empty_batch_gives_an_empty_result_and_zero_gradients(dev, f, shapes):
    inputs = [dev.ones(shape).leaky_trace() for shape in [(0, *shapes[0][1:]), *shapes[1:]]]
    y = f(*inputs)
    assert y.shape == (0, *f(*map(dev.ones, shapes)).shape[1:])
    grads = y.sum().backward()
    for x in inputs:
        assert_close(grads.get(x), np.zeros(x.shape))


def test_no_channels_in_or_out(dev):
    for inp, out in [(0, 2), (2, 0)]:
        for stride in (1, 2):
            x, weight = dev.ones((1, inp, 3, 3)).leaky_trace(), dev.ones((out, inp, 3, 3))
            y = x.conv2d(weight, stride, bias=dev.ones((out,)))
            assert_close(y, np.ones((1, out, 1, 1)))
            grads = y.sum().backward()
            assert_close(grads.get(x), np.zeros(x.shape))
            assert grads.get(weight).shape == weight.shape


@EACH_OP
def test_f16_and_strided_inputs_agree_with_plain_f32(dev, f, shapes):
    halves = [dev.sample_normal(shape[::-1], f16).permute(*range(len(shape))[::-1]).flip(0) for shape in shapes]
    outcomes = []
    for inputs in (halves, [x.astype(f32) for x in halves], [dev.tensor(x.numpy()) for x in halves]):
        y = f(inputs[0].leaky_trace(), *inputs[1:])
        grads = y.sum().backward()
        outcomes.append([y, *map(grads.get, inputs)])
    for half, strided, plain in zip(*outcomes):
        assert half.numpy().dtype == np.float16
        assert_close(half, plain.numpy(), rtol=2e-3, atol=4e-3)
        assert_close(strided, plain)


def test_f16_sums_accumulate_in_f32(dev):
    x, weight, bias = dev.ones((3, 1, 64, 64), f16).leaky_trace(), dev.ones((1, 1, 1, 1), f16), dev.zeros((1,), f16)
    grads = x.conv2d(weight, bias=bias).sum().backward()
    assert grads.get(weight).sum().item() == grads.get(bias).item() == 3 * 64 * 64
    assert dev.full((1, 64, 64), 100, f16).avg_pool2d(64).tolist() == [[[100]]]


def test_the_gradient_of_the_input_batch_waits_until_it_is_read(monkeypatch):
    dev = Cpu(seed=0)
    x, weight = dev.ones((1, 1, 3, 3)).leaky_trace(), dev.ones((1, 1, 3, 3))
    calls, kernel = [], x._kernels.conv_transpose
    monkeypatch.setattr(x._kernels, "conv_transpose", lambda *a, **o: calls.append(a) or kernel(*a, **o))
    grads = x.conv2d(weight).sum().backward()
    assert not calls
    assert_close(grads.get(x), np.ones(x.shape))
    assert len(calls) == 1


@pytest.mark.parametrize("shape", [(64, 16, 32, 32), (1, 16, 256, 256)])
def test_the_patches_of_a_whole_input_are_never_held_at_once(monkeypatch, shape):
    monkeypatch.setenv("TYDIFF_NATIVE", "0")
    dev = Cpu(seed=0)
    x, weight = dev.ones(shape).leaky_trace(), dev.ones((2, 16, 5, 5))
    peak = peak_bytes(lambda: x.conv2d(weight, padding=2).sum().backward().get(x))
    assert peak < 25 * x.numpy().nbytes / 5


def names(x):
    return [type(dim) if type(dim) in (Batch, Rgb, Maps, Height, Width) else int(dim) for dim in x.shape]


def test_a_size_that_stays_keeps_its_name():
    dev = Cpu()
    x, weight = dev.ones((Batch(2), Rgb(3), Height(6), Width(8))), dev.ones((Maps(6), Rgb(3), 3, 3))
    assert names(x.conv2d(weight)) == [Batch, Maps, 4, 6]
    assert names(x.conv2d(weight, padding=(1, 0))) == [Batch, Maps, Height, 6]
    assert names(x.conv2d(dev.ones((6, 1, 2, 2)), padding="same", groups=3)) == [Batch, 6, Height, Width]
    assert names(x.conv2d(weight, padding=1).conv_transpose2d(weight, padding=1)) == [Batch, Rgb, Height, Width]
    assert names(x.max_pool2d(3, (1, 2), 1)) == names(x.avg_pool2d((1, 2))) == [Batch, Rgb, Height, 4]
    assert names(x.upscale2d((2, 1))) == [Batch, Rgb, 12, Width]
    assert names(x.avg_pool2d(2).upscale2d(size=x.shape[2:])) == [Batch, Rgb, Height, Width]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda d, x, w: x[0, 0].conv2d(w), ShapeError, r"conv2d: the input must be \(Batch, Channels, Height, Width"),
        (lambda d, x, w: x.conv1d(w[0]), ShapeError, r"conv1d: the input must be \(Batch, Channels, Length\)"),
        (lambda d, x, w: x.conv2d(w[0]), ShapeError, r"the weight must be \(Out, In / groups, KernelHeight, "),
        (lambda d, x, w: x.conv2d(w[..., :0]), ShapeError, "a kernel of 1 or more"),
        (lambda d, x, w: x[..., :0].conv2d(w, padding=2), ShapeError, "has no pixels"),
        (lambda d, x, w: x.permute(0, 2, 3, 1).conv2d(w), ShapeError, "has 5 channels.* takes Rgb=3; .*permute"),
        (lambda d, x, w: x.conv2d(d.ones((4, Maps(3), 3, 3))), ShapeError, "only the names differ"),
        (lambda d, x, w: x.conv2d(w, groups=2), ShapeError, "has Rgb=3 channels.* takes 6"),
        (lambda d, x, w: x.conv2d(w[:, :1], groups=3), ShapeError, "4 output channels don't divide into 3 groups"),
        (lambda d, x, w: x.conv2d(w, groups=0), ShapeError, "groups must be 1 or more"),
        (lambda d, x, w: x.conv2d(w, dilation=3), ShapeError, "the window spans 7, more than 5 in .*; use a smaller"),
        (lambda d, x, w: x.conv2d(w, 0), ShapeError, "stride must be 1 or more, got 0"),
        (lambda d, x, w: x.conv2d(w, 1.5), ShapeError, "stride must be an int, got 1.5"),
        (lambda d, x, w: x.conv2d(w, (1, 1, 1)), ShapeError, "stride has 3 numbers; give one int, or a pair"),
        (lambda d, x, w: x.conv2d(w, d.ones((4,))), ShapeError, "pass a bias by keyword"),
        (lambda d, x, w: x.conv2d(w, padding=-1), ShapeError, "padding must be 0 or more"),
        (lambda d, x, w: x.conv2d(w, padding="full"), ShapeError, "'same' or 'valid', got 'full'"),
        (lambda d, x, w: x.conv2d(w, 2, "same"), ShapeError, "needs a stride of 1"),
        (lambda d, x, w: x.conv2d(w, bias=d.ones((3,))), ShapeError, r"the bias \(3,\) .*; make it \(4,\)"),
        (lambda d, x, w: x.astype(u8).conv2d(w), DtypeError, "conv2d: needs floats, got u8"),
        (lambda d, x, w: x.conv2d(w.astype(f64)), DtypeError, "f32 and f64 differ"),
        (lambda d, x, w: x.conv2d(w.numpy()), DtypeError, "the weight must be a tensor"),
        (lambda d, x, w: x.conv_transpose2d(w), ShapeError, r"takes 4; the weight starts \(In, Out / groups\)"),
        (lambda d, x, w: x.conv_transpose2d(w[:3], padding=4), ShapeError, "crops all of the result"),
        (lambda d, x, w: x.conv_transpose2d(w[:3], output_padding=1), ShapeError, "less than the stride"),
        (lambda d, x, w: x.max_pool2d(6), ShapeError, "max_pool2d: the window spans 6"),
        (lambda d, x, w: x.avg_pool2d(3, padding=2), ShapeError, "more than half of the kernel"),
        (lambda d, x, w: x.min_pool2d(2, 1, 1, 6), ShapeError, "can step over all"),
        (lambda d, x, w: x.astype(i64).avg_pool2d(2), DtypeError, "needs floats"),
        (lambda d, x, w: x.upscale2d(), ShapeError, "either a scale"),
        (lambda d, x, w: x.upscale2d(2, size=4), ShapeError, "either a scale"),
        (lambda d, x, w: x.upscale2d(1.5), ShapeError, "for any other ratio give size="),
        (lambda d, x, w: x.upscale2d(2, "cubic"), ValueError, "mode must be one of 'nearest', 'bilinear'"),
        (lambda d, x, w: x.upscale2d(2, align_corners=True), ValueError, "no meaning for the mode 'nearest'"),
        (lambda d, x, w: x.astype(u8).upscale2d(2, "bilinear"), DtypeError, "needs floats"),
    ],
)
def test_a_mistake_is_named(call, error, message):
    dev = Cpu()
    with pytest.raises(error, match=message):
        call(dev, dev.ones((Batch(2), Rgb(3), 5, 6)), dev.ones((4, Rgb(3), 3, 3)))
