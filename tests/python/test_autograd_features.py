"""What is built around the engine: hooks, checkpoints, modes, subclasses and the profiler."""

import gc
import json
import weakref

import pytest
from side_by_side import like_pytorch, on_a_leaf, submodule

import rushlight as rl

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def cube_function(t):
    class Cube(t.autograd.Function):
        @staticmethod
        def forward(x):
            return x.detach() ** 3

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)
            ctx.save_for_forward(*inputs)
            ctx.power = 3

        @staticmethod
        def backward(ctx, grad):
            return 3 * ctx.saved_tensors[0] ** 2 * grad

        jvp = backward

        @staticmethod
        def vmap(info, in_dims, x):
            return t.tensor(x.tolist()) ** 3, in_dims[0]

    return Cube


@scenario
def saved_tensors_hooks_replace_what_is_saved(t, x):
    with t.autograd.graph.saved_tensors_hooks(
        lambda saved: saved.tolist(), lambda kept: t.tensor(kept) * 2
    ):
        y = (x * x).exp().sum() / 1e4
    (slope,) = t.autograd.grad(y, x, create_graph=True)
    return slope


@scenario
def hooks_on_a_leaf_run_in_order(t, x):
    seen = []
    x.register_post_accumulate_grad_hook(lambda leaf: seen.append(leaf.grad.tolist()))
    x.register_hook(lambda grad: seen.append("tensor") or grad * 2)
    accumulator = t.autograd.graph.get_gradient_edge(x).node
    accumulator.register_prehook(lambda grads: seen.append("node") or (grads[0] + 1,))
    engine = t.autograd.Variable._execution_engine
    x.register_hook(lambda grad: engine.queue_callback(lambda: seen.append("end")))
    x.sum().backward()
    return seen


@scenario
def multi_grad_hook(t, x):
    seen, y, unused = [], x * 2, x * 3
    t.autograd.graph.register_multi_grad_hook([x, y, unused], seen.append)
    (y * y).sum().backward()
    return seen


def checkpointed(t, x, **options):
    checkpoint, calls = submodule(t, "utils.checkpoint").checkpoint, []

    def block(x, scale):
        calls.append(scale)
        return t.nn.functional.dropout(x.sin() * scale).mul_(x).exp()

    t.manual_seed(3)
    y = checkpoint(lambda x: checkpoint(block, x.cos(), 2.0, **options).tanh(), x, **options)
    return y.sum(), calls


@scenario
def reentrant_checkpoint(t, x):
    loss, calls = checkpointed(t, x, use_reentrant=True)
    loss.backward()
    return x.grad, calls, t.rand(1)


@scenario
def reentrant_checkpoint_refuses_grad(t, x):
    t.autograd.grad(checkpointed(t, x, use_reentrant=True)[0], x)


@scenario
def checkpoint_to_second_order(t, x):
    (slope,) = t.autograd.grad(checkpointed(t, x, use_reentrant=False)[0], x, create_graph=True)
    return slope, t.autograd.grad(slope.sum(), x), t.rand(1)


@scenario
def checkpoint_that_changes_its_mind(t, x):
    lengths = [2, 3]
    checkpoint = submodule(t, "utils.checkpoint").checkpoint
    checkpoint(lambda x: x[: lengths.pop()].sin(), x, use_reentrant=False).sum().backward()


@scenario
def inference_tensor_is_not_saved(t, x):
    with t.inference_mode():
        frozen = t.ones(4)
    assert (frozen.is_inference(), frozen[1:].is_inference(), (frozen + x).is_inference()) == (
        True,
        True,
        False,
    )
    return x * frozen


@scenario
def inference_tensor_is_not_changed(t, x):
    with t.inference_mode():
        frozen = t.ones(4).add_(1)
    frozen.add_(1)


@scenario
def function_in_every_mode(t, x):
    cube = cube_function(t).apply
    return (
        cube(x).grad_fn.power,
        t.func.jvp(cube, (x,), (x + 1,)),
        t.vmap(cube, 1)(x.detach().view(2, 2)),
        t.func.grad(lambda x: cube(x).sum())(x),
    )


@scenario
def batched_gradients(t, x):
    unused = t.ones(1, requires_grad=True)
    return t.autograd.grad(
        x.softmax(0), (x, unused), t.eye(4), is_grads_batched=True, allow_unused=True
    )


@scenario
def functional_derivatives(t, x):
    functional, pair = t.autograd.functional, (x.data.double(), x.data.double()[:2] + 1)

    def two(a, b):
        return a[:2] * b.sin(), a.sum() ** 2

    def one(a, b):
        return (a[:2] * b).exp().sum()

    return (
        [functional.jacobian(two, pair, vectorize=flag) for flag in (False, True)],
        functional.jacobian(two, pair, vectorize=True, strategy="forward-mode"),
        functional.hessian(one, pair),
        functional.vjp(one, pair),
        functional.jvp(two, pair, pair),
        functional.hvp(one, pair, pair),
        functional.vhp(one, pair, pair),
    )


@scenario
def strict_jacobian(t, x):
    t.autograd.functional.jacobian(lambda a, b: a * 2, (x, x), strict=True)


@scenario
def gradcheck_tells_right_from_wrong(t, x):
    class Wrong(cube_function(t)):
        @staticmethod
        def backward(ctx, grad):
            return 3 * ctx.saved_tensors[0].detach() ** 2 * grad

    x, check, check_twice = (
        x.detach().double().requires_grad_(),
        t.autograd.gradcheck,
        t.autograd.gradgradcheck,
    )
    quiet = {"raise_exception": False}
    return (
        check(lambda x: x.softmax(0), x, check_forward_ad=True, check_batched_grad=True),
        check_twice(lambda x: x.softmax(0), x, check_fwd_over_rev=True),
        [check(lambda x: x * x.detach(), x, fast_mode=fast, **quiet) for fast in (False, True)],
        check(Wrong.apply, x, **quiet),
        check_twice(Wrong.apply, x, **quiet),
    )


@scenario
def autocast_dtypes(t, x):
    w, functional = x.view(2, 2), t.nn.functional
    with t.autocast("cpu"):
        narrow = w @ w
        made = [narrow, narrow.sum(), narrow + w, narrow.softmax(0), functional.mse_loss(narrow, w)]
        made += [w.double() @ w.double(), t.einsum("ij,jk->ik", w, narrow), t.cat([w, narrow])]
        with t.autocast("cpu", enabled=False):
            made.append(w @ w)
    narrow.sum().backward()
    return [str(y.dtype) for y in made], x.grad, t.is_autocast_enabled("cpu")


@scenario
def autocast_holds_again_in_the_backward_pass(t, x):
    seen = []

    def product(w):
        seen.append((w @ w).dtype)
        return w @ w

    class Product(t.autograd.Function):
        @staticmethod
        @t.amp.custom_fwd(device_type="cpu")
        def forward(ctx, w):
            return product(w)

        @staticmethod
        @t.amp.custom_bwd(device_type="cpu")
        def backward(ctx, grad):
            return product(grad.float())

    checkpoint, w = submodule(t, "utils.checkpoint").checkpoint, x.view(2, 2)
    with t.autocast("cpu"):
        parts = [checkpoint(product, w, use_reentrant=flag) for flag in (False, True)]
        parts.append(Product.apply(w))
    sum(part.sum() for part in parts).backward()
    return seen, x.grad


@scenario
def printed_nodes(t, x):
    functional, w = t.nn.functional, x.view(2, 2)
    made = [functional.linear(w, w, x[:2]), w @ w, t.stack([x]), x.reshape(4, 1), x.contiguous()]
    made += [functional.mse_loss(x, x + 1), functional.cross_entropy(w, t.tensor([0, 1]))]
    return [repr(y) for y in made]


@scenario
def whatever_cuts_history_cuts_tangents(t, x):
    forward_ad = t.autograd.forward_ad
    cuts = [t.detach, t.tensor, t.nn.Parameter, lambda y: y.data, lambda y: (y * 1).detach_()]
    with forward_ad.dual_level(), t.no_grad():
        dual = forward_ad.make_dual(x.detach(), t.ones(4))
        return [forward_ad.unpack_dual(dual * cut(dual)).tangent.tolist() for cut in cuts]


@scenario
def library_operator(t, x):
    library = t.library.Library("scenario", "FRAGMENT")
    library.define("scaled(Tensor x, int[] dims=[0], *, float scale=2.0) -> Tensor")
    library.impl(
        "scaled",
        lambda x, dims=(0,), *, scale=2.0: x.sum(dims) * scale,
        "CompositeImplicitAutograd",
    )
    y = t.ops.scenario.scaled(x, scale=3.0)
    return y, t.autograd.grad(y, x)


@scenario
def dispatch_mode_sees_and_replaces_ops(t, x):
    seen, aten = [], t.ops.aten

    class Swap(submodule(t, "utils._python_dispatch").TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(str(func))
            return (aten.sub.Tensor if func is aten.add.Tensor else func)(*args, **(kwargs or {}))

    with Swap():
        y = (x + x.sin()).view(2, 2) * 2
    return y, seen


@scenario
def wrapper_subclass(t, x):
    tree_map = submodule(t, "utils._pytree").tree_map

    class Boxed(t.Tensor):
        def __new__(cls, inner):
            return t.Tensor._make_wrapper_subclass(
                cls, inner.shape, inner.stride(), dtype=inner.dtype
            )

        def __init__(self, inner):
            self.inner = inner

        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            args = tree_map(lambda a: a.inner if isinstance(a, Boxed) else a, args)
            result = func(*args, **(kwargs or {}))
            return tree_map(lambda y: Boxed(y) if isinstance(y, t.Tensor) else y, result)

    leaf = Boxed(x.detach()).requires_grad_()
    y = (leaf.view(2, 2) @ t.ones(2, 2)).tanh() * 2
    y.sum().backward()
    return type(y).__name__, y.inner, type(leaf.grad).__name__, leaf.grad.inner


@pytest.mark.parametrize("name", SCENARIOS)
@like_pytorch
def test_scenario_ends_as_in_pytorch(t, name):
    return on_a_leaf(SCENARIOS[name], t)


def test_cycles_through_hooks_and_contexts_are_collected():
    class KeepsOutput(rl.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.output = x * 2
            return ctx.output

    def make_cycles():
        leaf = rl.ones(2, requires_grad=True)
        leaf.handle = leaf.register_hook(lambda grad: grad * leaf)
        return weakref.ref(leaf), weakref.ref(KeepsOutput.apply(rl.ones(2, requires_grad=True)))

    alive = make_cycles()
    gc.collect()
    assert [reference() for reference in alive] == [None, None]


def test_a_hook_outlives_its_tensor_while_the_graph_needs_it():
    x, seen = rl.ones(2, requires_grad=True), []

    def hooked_loss():
        y = x * 2
        y.register_hook(lambda grad: seen.append(y.tolist()))
        return y.sum()

    loss = hooked_loss()
    gc.collect()
    loss.backward()
    assert seen == [[2, 2]]


def test_anomaly_mode_names_the_forward_line():
    x = rl.zeros(1, requires_grad=True)
    with rl.autograd.set_detect_anomaly(True):
        loss = (x.sqrt() * 0).sum()
        with (
            pytest.warns(match=r"x\.sqrt\(\) \* 0"),
            pytest.raises(RuntimeError, match="SqrtBackward0.*nan"),
        ):
            loss.backward()
    assert not rl.is_anomaly_enabled()


def test_cuda_autocast_keeps_reductions_in_float32():
    w = rl.ones(16, 16, device="cuda", requires_grad=True)
    with rl.autocast("cuda", rl.bfloat16):
        narrow = w @ w
        made = [narrow, narrow.relu(), narrow.softmax(0), narrow.sum(), w.cpu() @ w.cpu()]
        with rl.no_grad():
            w.mul_(2)
        assert (w @ w)[0, 0].item() == 64  # Not the copy that was cached before the change.
    assert [y.dtype for y in made] == [rl.bfloat16] * 2 + [rl.float32] * 3


def test_profiler_counts_nests_and_exports(tmp_path):
    profiler, x = rl.profiler, rl.ones(5, 8, requires_grad=True)
    finished = []
    steps = profiler.schedule(wait=1, warmup=0, active=2, repeat=1)
    with profiler.profile(
        schedule=steps, record_shapes=True, on_trace_ready=finished.append
    ) as run:
        for _ in range(5):
            with profiler.record_function("step"):
                (x.tanh() + 1).sum().backward()
            run.step()
    rows = {row.key: row for row in run.key_averages()}
    assert [rows[key].count for key in ("step", "aten::tanh", "aten::add", "TanhBackward0")] == [
        2
    ] * 4
    tanh = next(event for event in run.events() if event.name == "aten::tanh")
    assert (tanh.input_shapes, tanh.cpu_parent.name, finished) == ([[5, 8]], "step", [run])
    assert "aten::tanh" in run.key_averages().table(sort_by="self_cpu_time_total")
    run.export_chrome_trace(tmp_path / "trace.json")
    assert len(json.loads((tmp_path / "trace.json").read_text())["traceEvents"]) == len(
        run.events()
    )
