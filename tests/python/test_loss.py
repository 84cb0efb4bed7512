"""Losses over classes, elements and sequences, against PyTorch."""

from op_check import FLOATS, case, check_all, floats, ints, refusal, values

INF = float("inf")
REDUCTIONS = ("none", "mean", "sum")


def loss(name, *constants, **options):
    """The operands after the target are given as the keywords `constants`."""

    def run(torch, x, target, *rest):
        given = {key: value.detach() for key, value in zip(constants, rest, strict=True)}
        return getattr(torch.nn.functional, name)(x, target, **given, **options)

    return run


def shares(*shape):
    return floats(*shape, low=0.05, high=0.95)


def class_cases(name):
    plain = loss(name)
    for how in REDUCTIONS:
        weighted = loss(name, "weight", reduction=how, ignore_index=2)
        yield case(f"{name}-{how}", weighted, floats(19, 5), ints(19, high=5), shares(5), order=2)
        yield case(
            f"{name}-2d-{how}", weighted, floats(2, 5, 3, 4), ints(2, 3, 4, high=5), shares(5)
        )
    for n in (200, 1000, 9000):
        yield case(f"{name}-{n}", plain, floats(3, n), values([n - 1, -100, 0], "int64"))
    yield case(f"{name}-dtypes", plain, floats(6, 40), ints(6, high=40), dtypes=FLOATS)
    yield case(f"{name}-single", plain, floats(5), ints(high=5))
    yield case(f"{name}-bytes", plain, floats(3, 5), ints(3, high=5, dtype="uint8"))
    yield case(f"{name}-all-ignored", plain, floats(2, 5), values([-100, -100], "int64"))
    yield case(f"{name}-no-rows", plain, floats(0, 5), ints(0))
    yield case(f"{name}-ruled-out", plain, values([[-INF, 1.0, 2.0]]), values([1], "int64"))
    yield case(
        f"{name}-transposed",
        lambda torch, x, y: plain(torch, x.transpose(1, 2), y),
        floats(2, 4, 5),
        ints(2, 4, high=5),
    )
    yield refusal(f"{name}-high", plain, floats(2, 5), values([1, 5], "int64"))
    yield refusal(f"{name}-negative", plain, floats(2, 5), values([-1, 1], "int64"))
    yield refusal(f"{name}-batch", plain, floats(2, 5), ints(3, high=5))
    yield refusal(f"{name}-places", plain, floats(2, 5, 3), ints(2, 4, high=5))
    yield refusal(f"{name}-int32", plain, floats(2, 5), ints(2, high=5, dtype="int32"))
    yield refusal(f"{name}-weights", loss(name, "weight"), floats(2, 5), ints(2, high=5), shares(4))


def soft_cases(how):
    smooth = loss("cross_entropy", "weight", reduction=how, label_smoothing=0.2)
    yield case(f"smoothing-{how}", smooth, floats(3, 5), values([4, -100, 0], "int64"), shares(5))
    yield case(f"probabilities-{how}", smooth, floats(3, 5, 2), shares(3, 5, 2), shares(5))


ELEMENTWISE = [
    *(
        case(f"mse-{how}", loss("mse_loss", reduction=how), floats(3, 7), floats(3, 7), order=2)
        for how in REDUCTIONS
    ),
    case("l1", loss("l1_loss"), floats(3, 7), floats(3, 7)),
    case("smooth_l1", loss("smooth_l1_loss", beta=0.7), floats(3, 7), floats(3, 7), order=2),
    case("smooth_l1-sharp", loss("smooth_l1_loss", beta=0.0), floats(3, 7), floats(3, 7)),
    case("huber", loss("huber_loss", delta=0.7), floats(3, 7), floats(3, 7), dtypes=FLOATS),
    case("bce", loss("binary_cross_entropy", "weight"), shares(3, 7), shares(3, 7), shares(7)),
    case(
        "bce-certain",
        lambda torch, x, y: loss("binary_cross_entropy", reduction="none")(torch, x, y.detach()),
        values([0.0, 0.0, 1.0, 1.0]),
        values([0.0, 1.0, 0.0, 1.0]),
    ),
    case(
        "bce-logits",
        loss("binary_cross_entropy_with_logits", "weight", "pos_weight"),
        floats(3, 7),
        shares(3, 7),
        shares(3, 1),
        shares(7),
        order=2,
    ),
    case(
        "bce-logits-extremes",
        loss("binary_cross_entropy_with_logits", reduction="none"),
        values([-200.0, 0.0, 200.0]),
        shares(3),
    ),
    case("kl_div", loss("kl_div", reduction="batchmean"), floats(3, 7), shares(3, 7)),
    case("kl_div-zero", loss("kl_div", reduction="none"), floats(2), values([0.0, 1.0]), order=0),
    case(
        "kl_div-log", loss("kl_div", reduction="sum", log_target=True), floats(3, 7), floats(3, 7)
    ),
    refusal("bce-range", loss("binary_cross_entropy"), values([1.5]), shares(1)),
    refusal("huber-delta", loss("huber_loss", delta=0.0), floats(2), floats(2)),
    refusal("smooth_l1-beta", loss("smooth_l1_loss", beta=-1.0), floats(2), floats(2)),
]


def ctc(*lengths, **options):
    def run(torch, x, targets, *tensor_lengths):
        given = lengths or tensor_lengths
        return torch.nn.functional.ctc_loss(x.log_softmax(-1), targets, *given, **options)

    return run


def labels(*shape):
    return ints(*shape, low=1, high=4)


# The sums are of logarithms, whose rounding grows with the length, so these run in float64.
CTC = [
    *(
        case(
            f"ctc-{how}",
            ctc([12, 9, 5, 0], [4, 3, 0, 0], reduction=how),
            floats(12, 4, 4),
            labels(4, 5),
            dtypes=("float64",),
        )
        for how in REDUCTIONS
    ),
    case("ctc-float32", ctc([4], [2]), floats(4, 1, 4), labels(1, 2)),
    case("ctc-long", ctc([130], [70]), floats(130, 1, 4), labels(1, 70), dtypes=("float64",)),
    case(
        "ctc-joined",
        ctc(blank=4),
        floats(9, 2, 5),
        labels(5),
        values([9, 7], "int64"),
        values([2, 3], "int32"),
        dtypes=("float64",),
    ),
    case(
        "ctc-single", ctc([9], [3], reduction="none"), floats(9, 4), labels(3), dtypes=("float64",)
    ),
    case(
        "ctc-impossible",
        ctc([2, 6], [4, 2], zero_infinity=True),
        floats(6, 2, 4),
        labels(2, 4),
        dtypes=("float64",),
    ),
    refusal("ctc-input-length", ctc([7], [2]), floats(6, 1, 4), labels(1, 2)),
    refusal("ctc-target-length", ctc([6], [3]), floats(6, 1, 4), labels(1, 2)),
    refusal("ctc-blank", ctc([6], [2], blank=4), floats(6, 1, 4), labels(1, 2)),
]

test_ctc = check_all(CTC)
test_class_indices = check_all([*class_cases("cross_entropy"), *class_cases("nll_loss")])
test_soft_targets = check_all([entry for how in REDUCTIONS for entry in soft_cases(how)])
test_elementwise = check_all(ELEMENTWISE)
