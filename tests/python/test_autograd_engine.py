"""The backward pass: each scenario runs on rushlight and on PyTorch, and must end the same way."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from side_by_side import like_pytorch, on_a_leaf

import rushlight as rl

SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


@scenario
def accumulates_over_passes(t, x):
    (x * x).sum().backward()
    (x * 3).sum().backward()
    return x.grad


@scenario
def diamond(t, x):
    y = x * 2
    (y * y + y[1:].sum() + y).sum().backward()
    return x.grad


@scenario
def two_leaves_get_separate_grads(t, x):
    y = t.ones(4, requires_grad=True)
    ((x + y) * 2).sum().backward()
    x.grad.add_(1)
    return x.grad, y.grad


@scenario
def seed_is_not_changed(t, x):
    seed = t.ones(4)
    (x + x + x).backward(seed)
    (x + 0).backward(seed)
    return x.grad, seed


@scenario
def grad_takes_the_layout_and_dtype_of_its_leaf(t, x):
    w = t.ones(2, 3, dtype=t.float16).t().requires_grad_()
    (w * x[:2].double()).sum().backward()
    return w.grad, w.grad.stride()


@scenario
def second_pass_needs_retain_graph(t, x):
    loss = (x * x).sum()
    loss.backward()
    loss.backward()


@scenario
def second_pass_without_saved_tensors(t, x):
    loss = (x + 1).sum()
    loss.backward()
    loss.backward()
    return x.grad


@scenario
def retained_graph(t, x):
    loss = (x * x).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    return x.grad


@scenario
def third_derivative(t, x):
    y = (x * x).exp().sum() / 1e6
    for _ in range(3):
        (y,) = t.autograd.grad(y.sum(), x, create_graph=True)
    return y, x.grad


@scenario
def grad_of_an_intermediate(t, x):
    y = x * 2
    return t.autograd.grad((y * y).sum(), [y, x]), x.grad


@scenario
def only_the_named_inputs_accumulate(t, x):
    y = t.ones(4, requires_grad=True)
    (x * y).sum().backward(inputs=[y])
    return x.grad, y.grad


@scenario
def retained_grad_and_hooks(t, x):
    y = x * 2
    y.retain_grad()
    y.register_hook(lambda grad: grad * 10)
    x.register_hook(lambda grad: grad * 100).remove()
    x.register_hook(lambda grad: grad + 1)
    (y * y).sum().backward()
    return x.grad, y.grad


@scenario
def hook_that_raises(t, x):
    x.register_hook(lambda grad: 1 / 0)
    x.sum().backward()


@scenario
def saved_input_changed(t, x):
    y = x + 1
    loss = (y * y).sum()
    y[0] = 0
    loss.backward()


@scenario
def saved_result_changed(t, x):
    x.exp().add_(1).sum().backward()


@scenario
def in_place_reads_the_old_value(t, x):
    y = x + 1
    y.mul_(x).mul_(y.clone())
    return t.autograd.grad(y.sum(), x)


@scenario
def write_through_a_view_reaches_other_views(t, x):
    base = t.zeros(2, 4)
    column = base[:, 1]
    base[0] = x * x
    base[1, :2].add_(x[2:])
    return column.requires_grad, t.autograd.grad((column * column).sum(), x)


@scenario
def overwritten_values_get_no_gradient(t, x):
    y = x * 1
    y[:2] = 0
    z = (x * 1).fill_(2)
    (y + z).sum().backward()
    return x.grad


@scenario
def leaf_changed_in_place(t, x):
    x.add_(1)


@scenario
def view_of_leaf_changed_in_place(t, x):
    x[0].add_(1)


@scenario
def view_made_without_grad_changed_with_grad(t, x):
    y = x * 1
    with t.no_grad():
        part = y[:2]
    part.mul_(x[:2])


@scenario
def out_with_grad(t, x):
    t.add(x, 1, out=t.empty(4))


@scenario
def root_without_grad(t, x):
    x.detach().sum().backward()


@scenario
def root_with_many_elements(t, x):
    (x * 2).backward()


@scenario
def seed_of_another_shape(t, x):
    (x * 2).backward(t.ones(3))


@scenario
def non_leaf_stops_requiring_grad(t, x):
    (x * 2).requires_grad_(False)


@scenario
def grad_of_another_shape(t, x):
    x.grad = t.ones(3)


@scenario
def data_of_another_dtype(t, x):
    x.sum().backward()
    x.grad = None
    x.data = x.data.double()
    (x * x).sum().backward()
    return x.grad


@scenario
def graph_can_be_walked(t, x):
    node = (x * 2).grad_fn
    leaf = node.next_functions[0][0]
    return type(node).__name__, leaf.name().rpartition(":")[2], leaf.variable is x


@pytest.mark.parametrize("name", SCENARIOS)
@like_pytorch
def test_scenario_ends_as_in_pytorch(t, name):
    return on_a_leaf(SCENARIOS[name], t)


def test_a_leaf_that_is_itself_a_view_stays_the_root_of_its_views():
    w = rl.ones(4).view(2, 2).requires_grad_()
    row = w[0]
    with rl.no_grad():
        w.mul_(2)
    (row * row).sum().backward()
    assert w.grad.tolist() == [[4, 4], [0, 0]]


def test_saved_tensors_are_freed_by_the_pass():
    x, factor = rl.ones(3, requires_grad=True), rl.ones(3)
    loss, alive = (x * factor).sum(), weakref.ref(factor)
    del factor
    assert alive() is not None
    loss.backward()
    assert alive() is None


def test_depth_is_not_bounded_by_the_stack():
    x, factor = rl.ones(2, requires_grad=True), rl.ones(2, requires_grad=True)

    def chain():
        y = x
        for _ in range(100_000):
            y = y * factor
        return y

    chain()
    chain().sum().backward()
    assert (x.grad.tolist(), factor.grad.tolist()) == ([1, 1], [100_000] * 2)


def test_threads_accumulate_into_one_leaf_with_their_own_grad_mode():
    shared = rl.zeros(100_000, requires_grad=True)

    def work(_):
        for _ in range(50):
            shared.sum().backward()
            with rl.no_grad():
                assert not (shared * 2).requires_grad

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert set(shared.grad.tolist()) == {200}
