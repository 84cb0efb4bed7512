"""Convolutions and pooling, against PyTorch."""

import random

import pytest
from op_check import FLOATS, case, check_all, floats, ints, refusal, values

import rushlight

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")

INF, NAN = float("inf"), float("nan")


def layer(name, *arguments, **options):
    return lambda torch, *x: getattr(torch.nn.functional, name)(*x, *arguments, **options)


def random_convolution(seed, many_channels=False, **settings):
    rng = random.Random(seed)
    rank, groups = rng.choice([1, 2, 2, 3]), rng.choice([1, 1, 3])

    def draw(low, high):
        return [rng.randint(low, high) for _ in range(rank)]

    options = {"stride": draw(1, 3), "padding": draw(0, 2), "dilation": draw(1, 2)}
    inputs, outputs = rng.randint(1, 3), rng.randint(1, 3)
    if many_channels and seed % 4 == 3:
        groups, inputs, outputs = rng.randint(16, 40), 1, 1
    elif many_channels:
        groups, inputs, outputs = min(groups, 2), rng.randint(16, 24), rng.randint(16, 24)
    x = floats(2, groups * inputs, *(draw(5, 5) if many_channels and rank == 3 else draw(5, 9)))
    if seed % 3:
        name, weight = f"conv{rank}d", floats(groups * outputs, inputs, *draw(1, 3))
    else:
        name, weight = f"conv_transpose{rank}d", floats(groups * inputs, outputs, *draw(1, 3))
        options["output_padding"] = [rng.randrange(stride) for stride in options["stride"]]
    run = layer(name, groups=groups, **options)
    bias = floats(groups * outputs)
    return case(f"{name}-{seed}", run, x, weight, bias, order=2 - many_channels, **settings)


def random_depthwise(seed):
    """Rows long enough for a CPU to filter them where they lie."""
    rng = random.Random(seed)
    rank, channels = 1 + (seed > 0), rng.randint(1, 5)

    def draw(low, high):
        return [rng.randint(low, high) for _ in range(rank)]

    stride = [rng.randint(1, 3), 2][-rank:] if seed % 2 else 1
    run = layer(
        f"conv{rank}d", stride=stride, padding=draw(0, 4), dilation=draw(1, 2), groups=channels
    )
    x = floats(2, channels, *[rng.randint(9, 40), rng.choice([67, 270])][-rank:])
    return case(f"planes-{seed}", run, x, floats(channels, 1, *draw(1, 4)), floats(channels))


def random_pools(seed):
    rng = random.Random(seed)
    rank = rng.choice([1, 2, 2, 3])

    def draw(low, high):
        return [rng.randint(low, high) for _ in range(rank)]

    size, stride, x = draw(1, 4), draw(1, 3), floats(2, 5, *draw(7, 13))
    options = {"padding": [rng.randint(0, n // 2) for n in size], "ceil_mode": seed % 2 == 0}
    largest = layer(
        f"max_pool{rank}d", size, stride, dilation=draw(1, 2), return_indices=True, **options
    )
    average = layer(f"avg_pool{rank}d", size, stride, count_include_pad=seed % 3 == 0, **options)
    yield case(f"max_pool-{seed}", largest, x)
    yield case(f"avg_pool-{seed}", average, x)
    yield case(f"adaptive_avg_pool-{seed}", layer(f"adaptive_avg_pool{rank}d", draw(1, 15)), x)


CONVOLUTIONS = [
    *map(random_convolution, range(12)),
    *(random_convolution(seed, many_channels=True) for seed in range(13, 24)),
    *map(random_depthwise, range(4)),
    case(
        "planes-of-each-type",
        layer("conv2d", padding=1, groups=2),
        floats(1, 2, 3, 29),
        floats(2, 1, 3, 3),
        dtypes=FLOATS,
    ),
    case(
        "few-channels-from-many",
        layer("conv_transpose2d", stride=2, padding=1),
        floats(2, 20, 5, 6),
        floats(20, 3, 4, 4),
    ),
    *(random_convolution(seed, True, dtypes=["float16"]) for seed in (24, 25, 26, 28, 30, 33)),
    case("one-tap", layer("conv2d"), floats(2, 5, 16, 17), floats(7, 5, 1, 1), floats(7)),
    case(
        "aligned-rows",
        layer("conv2d", stride=2, padding=1),
        floats(2, 64, 9, 9),
        floats(128, 64, 3, 3),
        dtypes=FLOATS,
    ),
    case(
        "same-size",
        layer("conv2d", padding=1),
        floats(3, 9, 13, 12),
        floats(70, 9, 3, 3),
        floats(70),
        dtypes=FLOATS,
    ),
    case(
        "wide-output-padding",
        layer("conv_transpose1d", stride=2, output_padding=2, dilation=3),
        floats(2, 2, 5),
        floats(2, 3, 2),
        order=2,
    ),
    case("pointwise", layer("conv2d"), floats(2, 64, 5, 5), floats(260, 64, 1, 1)),
    case("depthwise", layer("conv1d", padding=3, groups=8), floats(2, 8, 20), floats(8, 1, 4)),
    *(
        case(
            f"thin-groups-{batch}",
            layer("conv2d", stride=(1, 2), padding=1, groups=2),
            floats(batch, 2 * inputs, 6, width),
            floats(2 * outputs, inputs, 3, taps),
            floats(2 * outputs),
            dtypes=["bfloat16"],
        )
        for batch, inputs, outputs, width, taps in [(35, 1, 1, 13, 3), (9, 8, 5, 20, 9)]
    ),
    case("padding-same", layer("conv2d", padding="same"), floats(1, 2, 6, 7), floats(3, 2, 4, 3)),
    case("padding-valid", layer("conv1d", padding="valid"), floats(1, 2, 6), floats(3, 2, 4)),
    case("unbatched", layer("conv2d"), floats(2, 6, 7), floats(3, 2, 2, 2)),
    case(
        "strided-operands",
        lambda torch, x, w: torch.conv1d(x.mT, w.mT),
        floats(2, 9, 3),
        floats(4, 2, 3),
    ),
    case("no-images", layer("conv2d"), floats(0, 2, 6, 7), floats(3, 2, 2, 2), floats(3)),
    case(
        "strides-whose-product-overflows",
        layer("conv3d", stride=2**22),
        floats(1, 16, 2, 2, 2),
        floats(16, 16, 2, 2, 2),
    ),
    refusal("channels", layer("conv2d"), floats(1, 3, 6, 7), floats(3, 2, 2, 2)),
    refusal("too-small", layer("conv2d"), floats(1, 2, 1, 7), floats(3, 2, 2, 2)),
    refusal("rank", layer("conv2d"), floats(6, 7), floats(3, 2, 2, 2)),
    refusal("stride", layer("conv1d", stride=0), floats(1, 2, 6), floats(3, 2, 4)),
    refusal("groups", layer("conv1d", groups=0), floats(1, 2, 6), floats(3, 2, 4)),
    refusal("bias", layer("conv1d"), floats(1, 2, 6), floats(3, 2, 4), floats(2)),
    refusal(
        "same-strided", layer("conv1d", stride=2, padding="same"), floats(1, 2, 6), floats(3, 2, 3)
    ),
]

POOLS = [
    *(entry for seed in range(8) for entry in random_pools(seed)),
    case("max_pool", layer("max_pool2d", 3, 2, 1), floats(3, 30, 31), dtypes=FLOATS, order=2),
    case("max_pool-integers", layer("max_pool2d", 3, 2, 1), ints(3, 8, 9, low=-9, high=0)),
    case("max_pool-values", layer("max_pool2d", 2), floats(3, 8, 9), order=0),
    case(
        "max_pool-ties",
        layer("max_pool1d", 2, padding=1, return_indices=True),
        values([[-INF, 1.0, 1.0, NAN, 2.0, -INF]]),
    ),
    case("avg_pool", layer("avg_pool2d", 2), floats(3, 8, 9), dtypes=FLOATS, order=2),
    case("avg_pool-divisor", layer("avg_pool2d", 3, 2, divisor_override=5), floats(3, 8, 9)),
    case("global_pool", layer("adaptive_avg_pool2d", 1), floats(2, 3, 7, 7)),
    case("pool-no-images", layer("max_pool2d", 2), floats(0, 3, 4, 4)),
    refusal("pool-padding", layer("max_pool2d", 2, padding=2), floats(3, 8, 9)),
    refusal("pool-too-small", layer("avg_pool2d", 9), floats(3, 8, 9)),
]

test_convolution = check_all(CONVOLUTIONS)
test_pooling = check_all(POOLS)


@pytest.mark.parametrize(
    ("image", "weight", "options"),
    [
        ((1, 0, 16, 16), (3, 0, 1, 1), {}),
        ((1, 2, 0, 30), (2, 1, 1, 1), {"padding": (1, 0), "groups": 2}),
    ],
)
def test_gradients_for_an_image_of_no_elements(image, weight, options):
    x, w = (rushlight.ones(shape, requires_grad=True) for shape in (image, weight))
    y = rushlight.conv2d(x, w, **options)
    y.backward(rushlight.ones_like(y))
    assert (x.grad.shape, w.grad.shape) == (image, weight)
    assert not y.any() and not w.grad.any()
