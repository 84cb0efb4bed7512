"""Softmax and the normalisations, against PyTorch."""

from op_check import FLOATS, case, check_all, floats, ints, refusal, values

INF, NAN = float("inf"), float("nan")
# One for each way in which rows are tiled.
LENGTHS = (1, 20, 200, 1000, 3000, 9000)


def softmaxes(dim):
    return lambda torch, x: (x.softmax(dim), x.log_softmax(dim))


def layer_norm(torch, x, *parameters, dims=1):
    return torch.nn.functional.layer_norm(x, x.shape[-dims:], *parameters)


def rms_norm(torch, x, *weight):
    return torch.nn.functional.rms_norm(x, x.shape[-1:], *weight)


SOFTMAX = [
    *(case(f"softmax-{n}", softmaxes(-1), floats(5, n)) for n in LENGTHS),
    *(case(f"softmax-dim-{dim}", softmaxes(dim), floats(3, 37, 70), order=2) for dim in range(3)),
    case("softmax-dtypes", softmaxes(-1), floats(3, 70), dtypes=FLOATS),
    case("softmax-transposed", lambda torch, x: x.t().softmax(1), floats(7, 9)),
    case("softmax-sliced", lambda torch, x: x[:, 1:, :5].softmax(-1), floats(2, 7, 9)),
    case("softmax-of-sum", lambda torch, x: x.log_softmax(-1).sum(), floats(7, 9)),
    case(
        "softmax-widens",
        lambda torch, x: x.softmax(0, torch.float32),
        floats(9),
        dtypes=FLOATS,
        order=0,
    ),
    case("softmax-of-integers", lambda torch, x: x.softmax(0, dtype=torch.float32), ints(9)),
    case("softmax-large", softmaxes(-1), floats(3, 70, low=1000, high=1010)),
    case(
        "softmax-extremes",
        softmaxes(-1),
        values([[-INF, 1], [-INF, -INF], [INF, 1], [NAN, 1]]),
        order=0,
    ),
    case("softmax-scalar", softmaxes(0), floats()),
    case("softmax-no-rows", softmaxes(1), floats(0, 3)),
    case("softmax-no-columns", softmaxes(1), floats(3, 0)),
    refusal("softmax-dim", softmaxes(2), floats(2, 3)),
    refusal("softmax-integers", softmaxes(0), ints(3)),
]

LAYER_NORM = [
    *(case(f"layer_norm-{n}", layer_norm, floats(5, n), floats(n), floats(n)) for n in LENGTHS[1:]),
    case("layer_norm-dtypes", layer_norm, floats(2, 3, 40), floats(40), floats(40), dtypes=FLOATS),
    case("layer_norm-twice", layer_norm, floats(3, 9), floats(9), floats(9), order=2),
    case("layer_norm-many-rows", layer_norm, floats(300, 9), floats(9), floats(9)),
    case("layer_norm-plain", layer_norm, floats(3, 9), order=2),
    case(
        "layer_norm-bias", lambda torch, x, b: layer_norm(torch, x, None, b), floats(9), floats(9)
    ),
    case(
        "layer_norm-frozen",
        lambda torch, x, w: layer_norm(torch, x.detach(), w),
        floats(3, 9),
        floats(9),
    ),
    case(
        "layer_norm-2d",
        lambda *x: layer_norm(*x, dims=2),
        floats(2, 3, 4),
        floats(3, 4),
        floats(3, 4),
    ),
    case("layer_norm-transposed", lambda torch, x: layer_norm(torch, x.t()), floats(7, 9)),
    case(
        "layer_norm-mixed",
        lambda torch, x, w: layer_norm(torch, x.bfloat16(), w, w),
        floats(3, 9),
        floats(9),
        order=0,
    ),
    case("layer_norm-no-rows", layer_norm, floats(0, 9), floats(9), floats(9)),
    case(
        "native_layer_norm",
        lambda torch, x, w: torch.native_layer_norm(x, (9,), w, None, 0.1),
        floats(2, 3, 9),
        floats(9),
        order=0,
    ),
    case("rms_norm", rms_norm, floats(2, 3, 40), floats(40), dtypes=FLOATS),
    case("rms_norm-twice", rms_norm, floats(3, 9), floats(9), order=2),
    case("rms_norm-long", rms_norm, floats(2, 9000)),
    case(
        "rms_norm-default-eps", rms_norm, floats(3, 9, low=-1e-3, high=1e-3), dtypes=FLOATS, order=0
    ),
    refusal("layer_norm-shape", lambda torch, x: torch.layer_norm(x, (4,)), floats(2, 3)),
    refusal("layer_norm-weight", layer_norm, floats(2, 3), floats(4)),
    refusal(
        "layer_norm-dtype",
        lambda torch, x, w: layer_norm(torch, x, w.double()),
        floats(2, 3),
        floats(3),
    ),
    refusal("layer_norm-integers", layer_norm, ints(2, 3)),
]


def batch_norm(training):
    def run(torch, x, weight, bias, mean, var):
        mean, var = mean.detach().clone(), var.detach().clone()
        return torch.nn.functional.batch_norm(x, mean, var, weight, bias, training), mean, var

    return run


def group_norm(groups):
    return lambda torch, x, *parameters: torch.nn.functional.group_norm(x, groups, *parameters)


def weight_norm(dim):
    return lambda torch, v, g: (torch._weight_norm(v, g, dim), torch.norm_except_dim(v, 2, dim))


CHANNELS = (floats(6), floats(6), floats(6), floats(6, low=0.5))

OTHER_NORMS = [
    *(
        case(
            f"batch_norm-{training}-{shape}",
            batch_norm(training),
            floats(*shape),
            *CHANNELS,
            order=2,
        )
        for training in (False, True)
        for shape in [(9, 6), (2, 6, 5, 3)]
    ),
    case("batch_norm-dtypes", batch_norm(True), floats(4, 6, 9), *CHANNELS, dtypes=FLOATS),
    case("batch_norm-empty", batch_norm(True), floats(0, 6), *CHANNELS, order=0),
    case(
        "batch_norm-plain",
        lambda torch, x: torch.nn.functional.batch_norm(x, None, None, training=True),
        floats(9, 6),
    ),
    case("group_norm", group_norm(3), floats(2, 6, 5, 3), *CHANNELS[:2], order=2),
    case("group_norm-plain", group_norm(6), floats(2, 6, 7), dtypes=FLOATS),
    case("weight_norm-first", weight_norm(0), floats(4, 3, 5), floats(4, 1, 1)),
    case("weight_norm-last", weight_norm(2), floats(4, 3, 5), floats(1, 1, 5)),
    case("weight_norm-whole", weight_norm(-1), floats(4, 3), floats()),
    case(
        "cosine_similarity",
        lambda torch, x, y: torch.cosine_similarity(x, y),
        floats(4, 7),
        floats(1, 7),
    ),
    refusal("batch_norm-channels", batch_norm(False), floats(2, 5), *CHANNELS),
    refusal("group_norm-groups", group_norm(4), floats(2, 6, 5)),
]

test_other_norms = check_all(OTHER_NORMS)
test_softmax = check_all(SOFTMAX)
test_layer_norm = check_all(LAYER_NORM)
