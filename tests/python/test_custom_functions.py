"""Grad modes, `autograd.Function`, custom operators and `__torch_function__`."""

import gc
import weakref

import pytest
from side_by_side import like_pytorch, outcome, submodule

import rushlight


def leaf(lib, *values):
    return lib.tensor(values, dtype=lib.float32, requires_grad=True)


@like_pytorch
def test_grad_modes_as_contexts_and_decorators(lib):
    def state():
        return lib.is_grad_enabled(), lib.is_inference_mode_enabled()

    for mode in (lib.no_grad, lib.inference_mode, lambda: lib.set_grad_enabled(False)):
        with mode():
            yield state()
        yield state(), mode()(state)(), state()
    yield lib.no_grad(state)(), lib.inference_mode(state)()
    with lib.no_grad():
        yield lib.enable_grad()(state)(), lib.inference_mode(False)(state)()
    yield outcome(lib.no_grad()(lambda: 1 / 0)), state()


@like_pytorch
def test_a_decorated_generator_has_its_mode_only_while_it_runs(lib):
    seen = []

    @lib.no_grad()
    def steps():
        try:
            seen.append((yield lib.is_grad_enabled()))
            yield
        except KeyError:
            yield lib.is_grad_enabled()
        finally:
            seen.append(lib.is_grad_enabled())

    running = steps()
    yield next(running), lib.is_grad_enabled(), running.send("sent"), running.throw(KeyError())
    yield running.close(), seen, list(steps())


@like_pytorch
def test_grad_and_backward(lib):
    x, y, unused = leaf(lib, 1, 2), leaf(lib, 3, 4), leaf(lib, 5)
    grad = lib.autograd.grad
    yield grad(x * y, [x, y], lib.ones(2)), x.grad
    yield grad(x.sum(), unused, allow_unused=True), grad(x.sum(), unused, materialize_grads=True)
    for bad in ((x.sum(), unused), (x * y, x), (x.sum(), [])):
        yield outcome(lambda arguments=bad: grad(*arguments))
    yield grad(grad((x**3).sum(), x, create_graph=True)[0].sum(), x)
    (x * y).sum().backward(inputs=[y])
    yield x.grad, y.grad


@like_pytorch
def test_function(lib):
    class Scaled(lib.autograd.Function):
        @staticmethod
        def forward(ctx, x, factor, y):
            result, order = (x * factor).exp(), x + 1
            ctx.save_for_backward(result, None)
            ctx.mark_non_differentiable(order)
            ctx.factor = factor
            return result, "label", order, x * y

        @staticmethod
        def backward(ctx, grad, *others):
            seen.append((ctx.needs_input_grad, [x if x is None else x.detach() for x in others]))
            return grad * ctx.saved_tensors[0] * ctx.factor, None, None

    seen, x = [], leaf(lib, 1, 2)
    outputs = Scaled.apply(x, 0.5, lib.ones(2))
    yield outputs, outputs[0].grad_fn.name()
    (first,) = lib.autograd.grad(outputs[0].sum(), x, create_graph=True)
    first.sum().backward()
    yield first, x.grad, list(seen), outcome(outputs[0].sum().backward)
    with lib.no_grad():
        yield Scaled.apply(x, 0.5, x)


@like_pytorch
def test_function_in_place_with_setup_context(lib):
    class Double(lib.autograd.Function):
        @staticmethod
        def forward(x, times=2):
            return x.mul_(times)

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.mark_dirty(inputs[0])
            ctx.times = inputs[1]

        @staticmethod
        @lib.autograd.function.once_differentiable
        def backward(ctx, grad):
            return grad * ctx.times, None

    x = leaf(lib, 1, 2)
    y = x + 1
    yield Double.apply(y) is y, outcome(lambda: Double.apply(leaf(lib, 1)))
    (first,) = lib.autograd.grad((y * y).sum(), x, create_graph=True)
    yield first, outcome(first.sum().backward)


def test_a_function_that_saves_its_result_does_not_keep_it_alive():
    class Exp(rushlight.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(result := x.exp())
            return result

    gc.disable()
    try:
        reference = weakref.ref(Exp.apply(leaf(rushlight, 1)))
        assert reference() is None
    finally:
        gc.enable()


@like_pytorch
def test_custom_operator(lib):
    def cube(x, scale=1.0):
        return scale * x**3

    def remember(ctx, inputs, output):
        ctx.save_for_backward(inputs[0])
        ctx.scale = inputs[1]

    schema = "(Tensor x, float scale=1.0) -> Tensor"
    lib.library.custom_op("tests::cube", cube, mutates_args=(), schema=schema)
    x = leaf(lib, 1, 2)
    yield outcome(lib.ops.tests.cube(x).sum().backward), hasattr(lib.ops.tests, "absent")
    lib.library.register_fake("tests::cube", lambda x, scale=1.0: lib.empty_like(x))
    lib.library.register_autograd(
        "tests::cube",
        lambda ctx, grad: (3 * ctx.scale * grad * ctx.saved_tensors[0] ** 2, None),
        setup_context=remember,
    )
    lib.ops.tests.cube(x, scale=2.0).sum().backward()
    yield x.grad, lib.ops.tests.cube.default(lib.empty(3, device="meta"))


def test_extensions_for_libtorch_are_refused_but_may_be_described():
    with pytest.raises(OSError, match="libtorch"):
        rushlight.ops.load_library("vision.so")
    assert rushlight.library.register_fake("vision::absent")(len) is len


@like_pytorch
def test_subclasses_and_modes(lib):
    seen = []

    class Plain(lib.Tensor):
        pass

    class Logged(Plain):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append(func.__name__)
            return super().__torch_function__(func, types, args, kwargs)

    class Foreign:
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return "foreign" if func is lib.add else NotImplemented

    class Doubling(submodule(lib, "overrides").TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            return func(*args, **kwargs or {}) * 2

    x = lib.ones(2)
    plain, logged = x.as_subclass(Plain), x.as_subclass(Logged)
    results = [plain * 2, lib.mul(plain, logged), plain.max(0).values, lib.nn.Parameter(x) + 1]
    yield [type(result).__name__ for result in results], list(seen)
    yield lib.add(x, Foreign()), outcome(lambda: lib.mul(x, Foreign()))
    with Doubling(), Doubling():
        result = lib.neg(x)
    yield result, lib.neg(x)


def double_behind_the_back(x):
    x.detach().numpy()[:] *= 2


@like_pytorch
def test_a_declared_write_counts_even_if_no_op_made_it(lib):
    class Double(lib.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            double_behind_the_back(x)
            ctx.mark_dirty(x)
            return x

    operator = lib.library.custom_op(
        "declared::double",
        double_behind_the_back,
        mutates_args=["x"],
        schema="(Tensor(a!) x) -> ()",
    )
    for write in (Double.apply, operator):
        factor = lib.ones(1)
        product = leaf(lib, 1) * factor
        write(factor)
        yield factor, outcome(product.backward)


@like_pytorch
def test_a_dirty_input_that_is_not_differentiable_loses_its_history(lib):
    class Round(lib.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x.round_())
            ctx.mark_non_differentiable(x)
            return x

    return Round.apply(leaf(lib, 1) * 1.25)


@like_pytorch
def test_vjp_is_another_name_for_backward(lib):
    class Triple(lib.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 3)
        vjp = staticmethod(lambda ctx, gradient: gradient * 3)

    x = leaf(lib, 1)
    return lib.autograd.grad(Triple.apply(x), x)


def test_a_function_with_a_vmap_rule_gets_its_keywords():
    class Scale(rushlight.autograd.Function):
        forward = staticmethod(lambda x, *, by=1: x * by)
        setup_context = staticmethod(lambda ctx, inputs, output: None)
        vmap = staticmethod(lambda info, dims, x, *, by: (x * by, 0))

    x = rushlight.ones(2)
    assert Scale.apply(x, by=3).tolist() == [3, 3]
    assert rushlight.vmap(lambda row: Scale.apply(row, by=3))(x).tolist() == [3, 3]


@like_pytorch
def test_a_kernel_for_the_device_comes_before_a_composite_one(lib):
    library = lib.library.Library("ranked", "DEF")
    for name in ("both", "composite"):
        library.define(f"{name}(Tensor x) -> Tensor")
        library.impl(name, lambda x: x + 1, "CompositeImplicitAutograd")
    lib.library.impl(library, "both", "CPU")(lambda x: x + 2)
    lib.library.register_autograd("ranked::composite", lambda ctx, gradient: gradient)
    return lib.ops.ranked.both(lib.ones(1)), lib.ops.ranked.composite(lib.ones(1))


@like_pytorch
def test_a_subclass_keeps_its_type_under_a_dispatch_mode(lib):
    class Marked(lib.Tensor):
        pass

    class Passing(submodule(lib, "utils._python_dispatch").TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return func(*args, **(kwargs or {}))

    x = lib.ones(2)
    with Passing():
        result = x.as_subclass(Marked) + 1
    return type(result) is Marked, result.tolist()


class Reversal(rushlight.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


@pytest.mark.parametrize(("part", "expected"), [(slice(3), [0, -2, -2]), (slice(2), [0, -2, 1])])
def test_overwriting_a_result_that_is_the_input(part, expected):
    x = leaf(rushlight, -1, 2, 3)
    hidden = x * 1
    result = Reversal.apply(hidden[part]).relu_()
    (result.sum() + hidden.sum()).backward()
    assert x.grad.tolist() == expected


def test_overwriting_the_input_that_a_result_is():
    x = leaf(rushlight, -1, 2)
    hidden = x * 1
    result = Reversal.apply(Reversal.apply(hidden))
    part, earlier = result[:1], result.sum()
    hidden.relu_()
    assert rushlight.autograd.grad(earlier, x, retain_graph=True)[0].tolist() == [1, 1]
    for later in part, result:
        with pytest.raises(RuntimeError, match="returned its input"):
            later.sum().backward()


@pytest.mark.parametrize(
    "reduce",
    [
        lambda lib, y: y.mean(),
        lambda lib, y: (y + 1).mean(1).square().sum(),
        lambda lib, y: lib.nn.functional.adaptive_avg_pool1d(y, 1).square().sum(),
    ],
)
@like_pytorch
def test_a_program_may_view_and_overwrite_the_gradient_of_a_mean(lib, reduce):
    def doubled(gradient):
        return gradient.view(-1).mul_(2).view_as(gradient)

    class Doubling(lib.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, gradient: doubled(gradient))

    x = lib.randn(2, 3, 4, requires_grad=True)
    hooked = x.clone()
    hooked.register_hook(doubled)
    for y in x, hooked, Doubling.apply(x):
        yield doubled(*lib.autograd.grad(reduce(lib, y), x))
