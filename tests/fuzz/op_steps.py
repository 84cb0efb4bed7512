"""Makes the steps of random tensor programs, as lines of Python."""

import math
import re
from dataclasses import dataclass

import torch

from fuzz.op_layers import layer

COMMON_DTYPES = ["float32"] * 6 + ["float64", "int64", "int64", "bool"]
RARE_DTYPES = ["float16", "bfloat16", "int32", "int16", "int8", "uint8", "complex64"]
NUMBERS = [0, 1, 2, -1, 3, -3, 0.5, 2.0, -1.5, True, False]
RARE_NUMBERS = ["inf", "-inf", "nan", 255, 300, -129, 2**31, 2**40, 1e5, "1j"]


@dataclass(frozen=True)
class Step:
    """`code` is an expression in which {0}, {1}, ... stand for the variables in `operands`."""

    kind: str
    code: str
    operands: tuple[str, ...]
    result: str
    writes: bool  # To the first operand.

    def line(self, copy_inputs=False):
        suffix = ".clone()" if copy_inputs else ""
        names = [name + suffix * (i > 0) for i, name in enumerate(self.operands)]
        return f"{self.result} = {self.code.format(*names)}"


class Steps:
    """Looks at PyTorch's `variables`, so that most steps are valid."""

    def __init__(self, random, variables):
        self.random, self.variables = random, variables
        self.count = 0
        self.has_restrided = self.has_graph_of_gradient = self.has_norm = False
        self.has_gradients = random.random() < 0.45
        self.dtypes = random.choices(COMMON_DTYPES, k=2)
        if self.one_in(3):
            self.dtypes += random.choices(RARE_DTYPES, k=2)
        self.sizes = random.choices([1, 2, 2, 3, 3, 4, 4, 5, 6], k=3)
        self.sizes += [0] * self.one_in(6) + [self.pick(16, 17, 33, 70, 300, 1100)] * self.one_in(4)
        weights = {
            self.view: 8, self.subscript: 3, self.restride: 1, self.copy: 3, self.unary: 2,
            self.binary: 3, self.reduction: 3, self.product: 1, self.read_at: 2, self.in_place: 6,
            self.assign: 4, self.write_at: 3, self.into: 3, self.change_shape: 1, self.fresh: 1,
            self.layer: 4, self.gradient: 3 * self.has_gradients,
        }  # fmt: skip
        # Programs that lack some kinds go deeper into the others.
        self.weights = {make: each * self.pick(0.1, 1, 1, 2) for make, each in weights.items()}

    def next(self, is_last):
        self.operands, self.writes = [], False
        make = self.random.choices([*self.weights], [*self.weights.values()])[0]
        if not self.tensors():
            make = self.fresh
        elif is_last and self.has_gradients:
            make = self.gradient
        code = make() if make == self.fresh else make(self.use(self.recent()))
        self.count += 1
        self.has_norm |= bool(re.search("layer_norm|batch_norm", code))
        kind = make.__name__.replace("_", " ")
        return Step(kind, code, tuple(self.operands), f"t{self.count}", self.writes)

    # Choices.

    def one_in(self, count):
        return self.random.randrange(count) == 0

    def pick(self, *items):
        return self.random.choice(items)

    def word(self, words):
        return self.random.choice(words.split())

    def dtype(self):
        return "torch." + self.random.choice(self.dtypes)

    def number(self):
        return self.random.choice(RARE_NUMBERS if self.one_in(15) else NUMBERS)

    def dim(self, x, extra=0):
        rank = max(x.ndim + extra, 1)
        return rank if self.one_in(60) else self.random.randrange(-rank, rank)

    def dim_and_size(self, x):
        dim = self.dim(x)
        return dim, x.shape[dim] if -x.ndim <= dim < x.ndim else 1

    def two_dims(self, x):
        return self.random.sample(range(x.ndim), 2) if x.ndim > 1 else (0, -1)

    def shape(self):
        shape = self.random.choices(self.sizes, k=self.pick(0, 1, 1, 2, 2, 2, 2, 3, 3, 4))
        return shape if math.prod(size or 1 for size in shape) <= 2500 else shape[:1]

    def shape_within(self, shape):
        """One that broadcasts to `shape`."""
        if self.one_in(2):
            return list(shape)
        return [self.pick(size, size, 1) for size in shape[self.random.randint(0, len(shape)) :]]

    def regrouped(self, count):
        shape = []
        for _ in range(self.pick(0, 1, 1, 2, 3)):
            shape.append(self.pick(*(n for n in range(1, 9) if count % n == 0)))
            count //= shape[-1]
        return self.random.sample([*shape, self.pick(count, count, -1)], len(shape) + 1)

    # Operands.

    def tensors(self):
        return [name for name, each in self.variables.items() if isinstance(each, torch.Tensor)]

    def recent(self):
        names = self.tensors()
        return self.random.choice(names if self.one_in(2) else names[-2:])

    def use(self, name):
        self.operands.append(name)
        return self.variables[name]

    def named(self, name):
        self.use(name)
        return f"{{{len(self.operands) - 1}}}"

    def new(self, shape, dtype=None):
        order = list(range(len(shape)))
        if self.one_in(4):
            self.random.shuffle(order)
        layout = f", {order}" if order != sorted(order) else ""
        if math.prod(size or 1 for size in shape) > 20000:
            shape, layout = [], ""
        return f"new({list(shape)}, {dtype or self.dtype()}, {self.random.randrange(99)}{layout})"

    def other(self, shape, dtype=None, is_exact=False):
        """A variable or a new tensor that broadcasts to `shape`, or that has just that shape."""

        def fits(x):
            if dtype not in (None, x.dtype) or x.ndim > len(shape):
                return False
            pairs = zip(reversed(x.shape), reversed(shape))
            return [*x.shape] == [*shape] if is_exact else all(a in (1, b) for a, b in pairs)

        names = [name for name in self.tensors() if fits(self.variables[name])]
        if len(self.operands) == 1 and not self.one_in(4):
            names = [name for name in names if name != self.operands[0]]
        if self.one_in(40):
            return self.named(self.recent())
        if names and not self.one_in(4):
            return self.named(self.random.choice(names))
        shape = list(shape) if is_exact else self.shape_within(shape)
        if shape and self.one_in(5):  # Part of a larger tensor, or one that is broadcast.
            dim = self.random.randrange(len(shape))
            size, shape[dim] = shape[dim], self.pick(1, 2 * shape[dim] + 1)
            if shape[dim] == 1:
                return (
                    self.new(shape, dtype) + f".expand({[*shape[:dim], size, *shape[dim + 1 :]]})"
                )
            return self.new(shape, dtype) + f"[{':, ' * dim}{self.pick('1::2', f'1:{size + 1}')}]"
        is_leaf = self.has_gradients and dtype and dtype.is_floating_point and self.one_in(3)
        return f"leaf({self.new(shape, dtype)})" if is_leaf else self.new(shape, dtype)

    def like(self, x, shape=None):
        return self.other(x.shape if shape is None else shape, x.dtype, is_exact=True)

    def value(self, shape, dtype=None):
        return self.number() if self.one_in(3) else self.other(shape, dtype)

    def mask(self, x):
        return self.other(x.shape, torch.bool)

    def positions(self, size, count, is_unique=False, may_count_back=False):
        if is_unique or size == 0:
            chosen = self.random.sample(range(size), min(count, size))
        else:
            chosen = self.random.choices(range(size), k=count)
        chosen = [each - size * (may_count_back and self.one_in(3)) for each in chosen]
        if chosen and self.one_in(50):
            chosen[-1] = size
        return chosen

    def indices(self, positions, shape=None):
        dtype = ", torch.int32" * self.one_in(12)
        return f"at({positions}{dtype})" + ("" if shape is None else f".view({shape})")

    def along(self, x, is_unique):
        """The dimension, the indices and their shape, for `gather` or `scatter`."""
        dim, size = self.dim_and_size(x)
        shape = [self.pick(each, self.random.randint(0, each)) for each in x.shape]
        if not -x.ndim <= dim < x.ndim or size == 0 or x.numel() > 200:
            return dim, f"at([0]).view({[1] * x.ndim})", [1] * x.ndim
        length = shape.pop(dim)
        rows = [self.positions(size, length, is_unique) for _ in range(math.prod(shape))]
        index = self.indices(sum(rows, []), [*shape, length])
        shape.insert(dim % x.ndim, length)
        return dim, f"{index}.movedim(-1, {dim})", shape

    def cut(self, size):
        end = lambda: self.pick("", self.random.randint(-size - 1, size + 1))
        return self.pick(":", ":", "1:", ":-1", "::2", f"{end()}:{end()}:{self.pick(1, 1, 2, 3)}")

    def index(self, x, is_advanced, is_unique=False):
        parts, count, dim = [], self.pick(1, 2, 2, 3), 0
        last = self.random.randint(min(1, x.ndim), x.ndim)
        while dim < last:
            size, choice = x.shape[dim], self.random.random()
            dim += 1
            if choice < 0.08:
                parts.append(self.pick("None", "None", "True", "False") if is_advanced else "None")
                dim -= 1
            elif choice < 0.14 and "..." not in parts:
                parts.append("...")
                dim, last = self.random.randint(dim - 1, x.ndim), x.ndim
            elif choice < 0.3:
                position = self.random.randint(-size, max(size - 1, 0))
                parts.append(f"at({position})" if self.one_in(6) else str(position))
            elif not is_advanced or choice < 0.55:
                parts.append(self.cut(size))
            elif choice < 0.68:
                end = self.random.randint(dim, x.ndim)
                parts.append(self.new(x.shape[dim - 1 : end], "torch.bool"))
                dim = end
            else:
                positions = self.positions(size, count, is_unique, may_count_back=True)
                shape = self.pick(None, None, [-1, 1]) if positions else None
                parts.append(str(positions) if self.one_in(3) else self.indices(positions, shape))
        return ", ".join(parts) + "," * self.one_in(8) if parts else self.pick("...", "()", "None")

    def shape_of(self, code):
        """What an expression without side effects would give."""
        try:
            return eval(code.format(*self.operands), self.variables | {"leaf": lambda x: x}).shape
        except Exception:
            return ()

    def choose(self, *makers):
        return self.random.choice(makers)()

    # The kinds of step. Each takes its first operand, which is {0}.

    def fresh(self):
        if self.has_gradients and not self.one_in(4):
            floats = [each for each in self.dtypes if "float" in each or "complex" in each]
            leaf = self.new(self.shape(), "torch." + self.pick("float32", *floats))
            return f"leaf({leaf})" + ".clone()" * (not self.one_in(4))
        return self.new(self.shape())

    def view(self, x):
        (dim, size), (a, b) = self.dim_and_size(x), self.two_dims(x)
        start = self.random.randint(0, size)
        data = " data" * (not self.has_gradients)  # A write to it would spoil gradients unnoticed.
        wider = [self.pick(*self.sizes) if n == 1 else self.pick(n, -1) for n in x.shape]
        return "{0}." + self.pick(
            f"view({self.regrouped(x.numel())})", f"reshape({self.regrouped(x.numel())})",
            f"transpose({a}, {b})", f"permute({self.random.sample(range(x.ndim), x.ndim)})",
            f"narrow({dim}, {start}, {self.random.randint(0, size - start)})",
            f"select({dim}, {self.random.randint(-size, max(size - 1, 0))})",
            f"expand({[2] * self.one_in(2) + wider})", f"unsqueeze({self.dim(x, 1)})",
            self.pick("squeeze()", f"squeeze({dim})"), f"movedim({a}, {b})",
            f"diagonal({self.pick(0, 0, 1, -1, 7)}, {a}, {b})",
            f"unfold({dim}, {self.random.randint(0, size)}, {self.pick(1, 2, 3)})",
            self.pick("flatten()", "ravel()", f"flatten({min(a, b)}, {max(a, b)})"),
            f"unflatten({dim}, {self.regrouped(size)})",
            self.pick(f"split(2, {dim})", f"chunk(2, {dim})", f"unbind({dim})",
                      f"tensor_split(2, {dim})", f"split({[start, size - start]}, {dim})")
            + f"[{self.pick(0, -1)}]",
            self.word("t() detach() real conj() contiguous()" + " T mT mH" * (x.ndim > 0) + data),
            self.word("real imag conj()") if x.is_complex() else "view_as({0})",
            f"view({self.dtype()})" if self.one_in(3) else f"swapaxes({a}, {b})",
        )  # fmt: skip

    def subscript(self, x):
        return f"{{0}}[{self.index(x, self.one_in(2))}]"

    def restride(self, x):
        if self.has_gradients and x._base is not None and x._base.dtype != x.dtype:
            return self.view(x)  # Neither library follows such a view outside itself.
        room, shape = x.untyped_storage().nbytes() // x.element_size(), self.shape()[:3]
        for _ in range(8):
            strides = [self.pick(0, 1, 1, 2, 3, *self.sizes) for _ in shape]
            spare = room - 1 - sum((size - 1) * stride for size, stride in zip(shape, strides))
            if spare >= 0:
                break
            shape = [max(size - 1, 1) for size in shape]
        offset = self.pick(None, self.random.randint(0, max(spare, 0)))
        if offset is None and x.numel() == 0:
            offset = 0  # That of an empty view may follow from the stride of a single element.
        self.has_restrided = True
        return f"{{0}}.as_strided({shape}, {strides}, {offset})"

    def copy(self, x):
        (dim, size), dtype = self.dim_and_size(x), self.dtype()
        pads = self.random.choices([0, 1, 2, -1], k=2 * self.random.randint(0, min(x.ndim, 2)))
        return self.choose(
            lambda: "{0}." + self.pick("clone()", f"to({dtype})", f"to({dtype}, copy=True)"),
            lambda: (
                "{0}." + self.pick("clone()", f"flip({dim})", f"roll({self.pick(1, -2)}, {dim})")
            ),
            lambda: f"{{0}}.{self.word('tril triu')}({self.pick(0, 1, -1)})",
            lambda: f"{{0}}.repeat({self.random.choices([1, 1, 2], k=x.ndim + self.one_in(3))})",
            lambda: f"{{0}}.repeat_interleave(2, {dim})",
            lambda: f"torch.{self.word('zeros ones')}_like({{0}})",
            lambda: f"torch.cat([{{0}}, {self.other(x.shape, is_exact=True)}], {dim})",
            lambda: f"torch.stack([{self.other(x.shape, is_exact=True)}, {{0}}], {self.dim(x, 1)})",
            lambda: f"F.pad({{0}}, {pads})",
            lambda: f"{{0}}.clone().slice_scatter({self.like(x)}, {dim}, 0, {size})",
            lambda: "{0}." + self.word("diag_embed() diag() trace() nonzero()"),
        )

    def unary_name(self):
        if self.one_in(12):
            return self.word("exp sigmoid tanh sqrt reciprocal")
        return self.word("neg abs sign relu square floor round logical_not bitwise_not")

    def binary_name(self):
        return self.word(
            "add add add sub mul mul mul div floor_divide remainder fmod eq ne lt ge bitwise_and "
            "bitwise_xor logical_or clamp_min copysign"
        )

    def unary(self, x):
        return f"{{0}}.{self.unary_name()}()"

    def binary(self, x):
        operator = self.word("+ - * * / // % < == & |")
        return self.choose(
            lambda: f"{{0}}.{self.binary_name()}({self.value(x.shape)})",
            lambda: f"{{0}} {operator} {self.value(x.shape)}",
            lambda: f"{self.value(x.shape)} {operator} {{0}}",
            lambda: f"torch.{self.word('maximum minimum mul')}({self.other(x.shape)}, {{0}})",
            lambda: f"torch.where({self.mask(x)}, {{0}}, {self.value(x.shape)})",
            lambda: "{0}." + self.with_more_operands(x, ""),
        )

    def with_more_operands(self, x, suffix):
        other = lambda: self.other(x.shape, self.pick(x.dtype, x.dtype, None))
        return self.choose(
            lambda: f"{self.word('add sub')}{suffix}({other()}, alpha={self.number()})",
            lambda: f"addcmul{suffix}({other()}, {other()}, value=2)",
            lambda: f"lerp{suffix}({other()}, 0.5)",
            lambda: f"clamp{suffix}({self.pick(None, -1, 0.5)}, {self.pick(2, 1.5)})",
            lambda: f"masked_fill{suffix}({self.mask(x)}, {self.value(())})",
            lambda: f"pow{suffix}({self.pick(0, 1, 2, 3, 2.0)})",
        )

    def reduction(self, x):
        dim, size = self.dim_and_size(x)
        dims = self.random.sample(range(x.ndim), self.random.randint(0, x.ndim))
        keep, part = f"keepdim={self.one_in(2)}", f"[{self.pick(0, 0, 1)}]"
        return "{0}." + self.pick(
            self.word("sum sum mean prod max min argmax any all count_nonzero") + "()",
            f"{self.word('sum sum mean amax amin')}({dims}, {keep})",
            f"{self.word('sum prod argmin argmax any all')}({dim}, {keep})",
            f"{self.word('sum cumsum')}({dim}, dtype={self.dtype()})",
            f"{self.word('max min')}({dim}, {keep}){part}",
            f"{self.word('cumsum cumsum cumprod')}({dim})", f"cummax({dim}){part}",
            f"sort(dim={dim}, stable=True, descending={self.one_in(2)}){part}",
            f"detach().topk({self.random.randint(0, size)}, {dim})[0]",
        )  # fmt: skip

    def product(self, x):
        inner = x.shape[-1] if x.ndim else 1
        shape = [*self.shape_within(x.shape[:-2]), inner, self.pick(inner, *self.sizes)]
        return self.choose(
            lambda: "{0} @ {0}.mT",
            lambda: f"{{0}} @ {self.like(x, self.pick(shape, shape, [inner]))}",
            lambda: f"F.linear({{0}}, {self.like(x, [shape[-1], inner])})",
        )

    def layer(self, x):
        return layer(self, x) if x.is_floating_point() and x.numel() else self.view(x)

    def read_at(self, x):
        dim, size = self.dim_and_size(x)
        return "{0}." + self.choose(
            lambda: (
                f"index_select({dim}, {self.indices(self.positions(size, self.pick(0, 1, 4)))})"
            ),
            lambda: "gather({}, {})".format(*self.along(x, False)),
            lambda: f"take({self.indices(self.positions(x.numel(), 3, may_count_back=True))})",
            lambda: f"masked_select({self.mask(x)})",
        )

    def in_place(self, x):
        self.writes = True
        code = "{0}." + self.choose(
            lambda: f"{self.unary_name()}_()",
            lambda: f"{self.binary_name()}_({self.value(x.shape)})",
            lambda: f"{self.word('add mul')}_({self.value(x.shape, x.dtype)})",
            lambda: f"copy_({self.other(x.shape)})",
            lambda: self.pick("zero_()", f"fill_({self.value(())})"),
            lambda: self.with_more_operands(x, "_"),
            lambda: self.pick("tril_()", "triu_(1)", f"cumsum_({self.dim(x)})", "mul_(2)"),
            lambda: self.accumulated_product(x),
        )
        # PyTorch's histories of these are wrong, or have no use.
        is_test = re.match(r"\{0\}\.(logical|eq_|ne_|lt_|ge_)", code)
        if self.has_gradients and (is_test or self.one_in(8)):
            return f"without_grad(lambda: {code})"
        return code

    def accumulated_product(self, x):
        if x.ndim != 2:
            return f"add_({self.like(x)})"
        rows, columns = x.shape
        inner = self.pick(rows, columns)
        return f"addmm_({self.like(x, [rows, inner])}, {self.like(x, [inner, columns])})"

    def assign(self, x):
        self.writes = True
        index = self.index(x, self.one_in(2), is_unique=True)
        shape = self.shape_of(f"{{0}}[{index}]")
        if self.one_in(6):
            value = f"{self.named(self.operands[0])}[{self.index(x, False)}]"
        else:
            value = self.value([1] * self.one_in(10) + [*shape], self.pick(x.dtype, x.dtype, None))
        return f"{self.word('assign assign assign increase')}({{0}}, S[{index}], {value})"

    def write_at(self, x):
        self.writes = not self.one_in(3)
        suffix, is_sum = "_" * self.writes, self.one_in(2)
        dim, size = self.dim_and_size(x)
        positions = self.positions(size, self.pick(0, 1, 2, 4), not is_sum)
        index = self.indices(positions)
        slab = [len(positions) if i == dim % x.ndim else n for i, n in enumerate(x.shape)]

        def scatter():
            dim, index, shape = self.along(x, not is_sum)
            source = self.like(x, self.pick(shape, x.shape))
            # PyTorch's gradients are wrong, or fail, for a source that is larger than the index.
            if self.has_gradients and [*self.shape_of(source)] != shape:
                source = self.new(shape, x.dtype)
            if not is_sum:
                return f"scatter{suffix}({dim}, {index}, {self.pick(source, source, 2)})"
            how = f"'{self.word('sum prod amax amin')}', include_self={self.one_in(2)}"
            arguments = f"{suffix}({dim}, {index}, {source}"
            return self.pick(f"scatter_add{arguments})", f"scatter_reduce{arguments}, {how})")

        def put():
            if is_sum and x.dtype == torch.int64 and self.one_in(2):
                return f"index_put{suffix}(({self.named(self.recent())},), at(1), True)"
            rows = self.positions(len(x) if x.ndim else 1, 3, not is_sum)
            values = self.other([len(rows), *x.shape[1:]], x.dtype)
            return f"index_put{suffix}(({self.indices(rows)},), {values}, {is_sum})"

        name = "index_add" if is_sum else "index_copy"
        return "{0}." + self.choose(
            scatter,
            scatter,
            put,
            lambda: f"{name}{suffix}({dim}, {index}, {self.like(x, slab)})",
            lambda: f"index_fill{suffix}({dim}, {index}, {self.number()})",
            lambda: f"masked_scatter{suffix}({self.mask(x)}, {self.like(x)})",
        )

    def into(self, x):
        """PyTorch deprecates resizing an `out` that has elements, so only empty ones grow."""
        dtype, shape = self.pick(x.dtype, x.dtype, None), [*x.shape]
        dim = self.random.randint(0, x.ndim)
        whole = lambda shape=shape: self.other(shape, dtype, is_exact=True)
        halves = lambda: ", ".join(whole([n, *shape[1:]]) for n in (len(x) // 2, -(-len(x) // 2)))
        call = self.choose(
            lambda: f"{self.word('add sub mul div lt eq')}({whole()}, {self.value(shape, dtype)}",
            lambda: f"maximum({self.other(shape, dtype)}, {whole()}",
            lambda: f"{self.word('neg abs sign logical_not')}({whole()}",
            lambda: f"where({self.mask(x)}, {whole()}, {self.other(shape, dtype)}",
            lambda: f"{self.word('sum amax')}({whole([*shape[:dim], 3, *shape[dim:]])}, {dim}",
            lambda: f"cumsum({whole()}, {self.dim(x)}",
            lambda: f"cat([{halves()}]" if x.ndim else f"dot({whole([3])}, {whole([3])}",
            lambda: f"{'matmul' if x.ndim > 1 else 'mul'}({whole()}, {whole(shape[-1:] * 2)}",
            lambda: (
                f"index_select({whole()}, 0, at({self.positions(sum(shape[:1]), sum(shape[:1]))})"
            ),
        )
        if self.one_in(5):
            return f"torch.{call}, out=new([0], {x.dtype}, 0))"
        self.writes = True
        if self.shape_of(f"torch.{call})") != x.shape:
            return f"torch.neg({self.like(x)}, out={{0}})"
        return f"torch.{call}, out={{0}})"

    def change_shape(self, x):
        a, b = self.two_dims(x)
        # PyTorch gives the older views of a new leaf no gradient, and may take them for leaves.
        memory = lambda name: self.variables[name].untyped_storage().data_ptr()
        is_alone = [*map(memory, self.tensors())].count(memory(self.operands[0])) == 1
        return "{0}." + self.pick(
            f"transpose_({a}, {b})", "t_()", "squeeze_()", f"unsqueeze_({self.dim(x, 1)})",
            f"resize_({x.numel() // 2})" if x.is_contiguous() else "squeeze_(0)",
            ("requires_grad_()" if is_alone else "t_()") if self.has_gradients else "detach_()",
        )  # fmt: skip

    def gradient(self, x):
        names = [name for name in self.tensors() if self.variables[name].requires_grad]
        if names:
            self.operands = [self.random.choice(names[-3:])]
        if self.one_in(4):
            seed = self.like(self.variables[self.operands[0]])
            return f"backward({{0}}, {seed}, {self.pick(0, -1)})"
        names = [name for name in names if self.has_definite_gradient(self.variables[name])]
        if self.one_in(3) and names:
            inputs = f"[{self.named(self.random.choice(names))}]"
        else:
            inputs = "leaves"
        # PyTorch's third derivatives of those norms are wrong.
        create_graph = self.one_in(3) and not (self.has_norm and self.has_graph_of_gradient)
        self.has_graph_of_gradient |= create_graph
        return f"gradient({{0}}, {inputs}, {create_graph})"

    def has_definite_gradient(self, x):
        """Whether both libraries must agree on which later values count as uses of `x`."""
        if x._base is not None and (x._version > 0 or self.has_restrided):
            return False  # A use may be charged to the base instead.
        # A derivative may read either an op's input or its result.
        return not self.has_graph_of_gradient or any(x is each for each in self.variables["leaves"])
