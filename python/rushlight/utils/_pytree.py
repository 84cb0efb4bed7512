"""Nested containers, taken apart into their leaves and put together again."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

PyTree = Any
Context = Any
KeyPath = tuple[Any, ...]
IsLeaf = Callable[[PyTree], bool] | None
FlattenFunc = Callable[[PyTree], tuple[list[Any], Context]]
UnflattenFunc = Callable[[Iterable[Any], Context], PyTree]


@dataclass(frozen=True)
class SequenceKey:
    idx: int

    def __str__(self) -> str:
        return f"[{self.idx!r}]"

    def get(self, sequence: Any) -> Any:
        return sequence[self.idx]


@dataclass(frozen=True)
class MappingKey:
    key: Any

    def __str__(self) -> str:
        return f"[{self.key!r}]"

    def get(self, mapping: Any) -> Any:
        return mapping[self.key]


@dataclass(frozen=True)
class GetAttrKey:
    name: str

    def __str__(self) -> str:
        return f".{self.name}"

    def get(self, obj: Any) -> Any:
        return getattr(obj, self.name)


class NodeDef(NamedTuple):
    type: Any
    flatten_fn: FlattenFunc
    unflatten_fn: UnflattenFunc
    flatten_with_keys_fn: FlattenFunc | None


SUPPORTED_NODES: dict[Any, NodeDef] = {}


def register_pytree_node(
    cls: Any,
    flatten_fn: FlattenFunc,
    unflatten_fn: UnflattenFunc,
    *,
    serialized_type_name: str | None = None,
    to_dumpable_context: object = None,
    from_dumpable_context: object = None,
    flatten_with_keys_fn: FlattenFunc | None = None,
) -> None:
    """Makes `cls` a container. `flatten_fn` gives its children and whatever else rebuilds it."""
    if cls in SUPPORTED_NODES:
        raise ValueError(f"{cls} is already a pytree node")
    SUPPORTED_NODES[cls] = NodeDef(cls, flatten_fn, unflatten_fn, flatten_with_keys_fn)


_register_pytree_node = register_pytree_node


def _dict_flatten(d: Any) -> tuple[list[Any], Context]:
    return list(d.values()), list(d.keys())


def _dict_flatten_with_keys(d: Any) -> tuple[list[Any], Context]:
    return [(MappingKey(key), value) for key, value in d.items()], list(d.keys())


def _dict_unflatten(values: Iterable[Any], context: Context) -> dict[Any, Any]:
    return dict(zip(context, values))


def _register_builtin(
    cls: Any,
    context_of: Callable[[Any], Context],
    unflatten: UnflattenFunc,
    keys_of: Callable[[Any], Iterable[Any]],
) -> None:
    def flatten(node: Any) -> tuple[list[Any], Context]:
        return list(node.values() if isinstance(node, dict) else node), context_of(node)

    def flatten_with_keys(node: Any) -> tuple[list[Any], Context]:
        children, context = flatten(node)
        return list(zip(keys_of(node), children)), context

    register_pytree_node(cls, flatten, unflatten, flatten_with_keys_fn=flatten_with_keys)


def _positions(node: Any) -> Iterable[SequenceKey]:
    return map(SequenceKey, range(len(node)))


def _keys(node: Any) -> Iterable[MappingKey]:
    return map(MappingKey, node)


_register_builtin(tuple, lambda _: None, lambda items, _: tuple(items), _positions)
_register_builtin(list, lambda _: None, lambda items, _: list(items), _positions)
_register_builtin(deque, lambda node: node.maxlen, deque, _positions)
_register_builtin(dict, list, _dict_unflatten, _keys)
_register_builtin(OrderedDict, list, lambda items, keys: OrderedDict(zip(keys, items)), _keys)
_register_builtin(
    defaultdict,
    lambda node: [node.default_factory, list(node)],
    lambda items, context: defaultdict(context[0], zip(context[1], items)),
    _keys,
)
# Named tuples share one entry, and so do the C types, such as the result of `sort`, like them.
_register_builtin(
    namedtuple,
    type,
    lambda items, cls: cls(*items) if hasattr(cls, "_make") else cls(tuple(items)),
    lambda node: map(GetAttrKey, node.__match_args__),
)


def _node_def(tree: PyTree, is_leaf: IsLeaf) -> NodeDef | None:
    if is_leaf is not None and is_leaf(tree):
        return None
    found = SUPPORTED_NODES.get(type(tree))
    if found is None and isinstance(tree, tuple) and hasattr(tree, "__match_args__"):
        return SUPPORTED_NODES[namedtuple]
    return found


@dataclass
class TreeSpec:
    """A tree without its leaves. The `type` of a leaf is None."""

    type: Any
    context: Context
    children_specs: list[TreeSpec]
    num_leaves: int = field(init=False)
    num_nodes: int = field(init=False)

    def __post_init__(self) -> None:
        self.num_nodes = 1 + sum(child.num_nodes for child in self.children_specs)
        self.num_leaves = self.is_leaf() + sum(child.num_leaves for child in self.children_specs)

    def __hash__(self) -> int:
        return hash((self.type, *self.children_specs))

    def __repr__(self) -> str:
        if self.is_leaf():
            return "*"
        return f"TreeSpec({self.type.__name__}, {self.context}, {self.children_specs})"

    @property
    def num_children(self) -> int:
        return len(self.children_specs)

    def is_leaf(self) -> bool:
        return self.type is None

    def children(self) -> list[TreeSpec]:
        return list(self.children_specs)

    def child(self, index: int) -> TreeSpec:
        return self.children_specs[index]

    def unflatten(self, leaves: Iterable[Any]) -> PyTree:
        items = list(leaves)
        if len(items) != self.num_leaves:
            raise ValueError(f"{self} has {self.num_leaves} leaves, but got {len(items)}")
        if self.is_leaf():
            return items[0]
        left = iter(items)
        children = [spec.unflatten(islice(left, spec.num_leaves)) for spec in self.children_specs]
        return SUPPORTED_NODES[self.type].unflatten_fn(children, self.context)

    def flatten_up_to(self, tree: PyTree) -> list[PyTree]:
        """The parts of `tree` that stand where this structure has its leaves."""
        if self.is_leaf():
            return [tree]
        if self.type in (dict, OrderedDict) and isinstance(tree, dict):
            matches = set(tree) == set(self.context)
            children = [tree.get(key) for key in self.context]
        else:
            node = _node_def(tree, None)
            children, context = node.flatten_fn(tree) if node else ([], None)
            matches = node is not None and (node.type, context) == (self.type, self.context)
        if not matches or len(children) != self.num_children:
            raise ValueError(f"expected the structure {self}, but got {tree_structure(tree)}")
        pairs = zip(self.children_specs, children)
        return [part for spec, child in pairs for part in spec.flatten_up_to(child)]


def treespec_leaf() -> TreeSpec:
    return TreeSpec(None, None, [])


def tree_is_leaf(tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return _node_def(tree, is_leaf) is None


def tree_flatten(tree: PyTree, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    leaves: list[Any] = []
    return leaves, _collect(tree, is_leaf, leaves)


def _collect(tree: PyTree, is_leaf: IsLeaf, leaves: list[Any]) -> TreeSpec:
    if (node := _node_def(tree, is_leaf)) is None:
        leaves.append(tree)
        return treespec_leaf()
    children, context = node.flatten_fn(tree)
    return TreeSpec(node.type, context, [_collect(child, is_leaf, leaves) for child in children])


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> PyTree:
    if not isinstance(treespec, TreeSpec):
        raise TypeError(f"expected a TreeSpec, but got {type(treespec).__name__}")
    return treespec.unflatten(leaves)


def tree_iter(tree: PyTree, is_leaf: IsLeaf = None) -> Iterator[Any]:
    if (node := _node_def(tree, is_leaf)) is None:
        yield tree
    else:
        for child in node.flatten_fn(tree)[0]:
            yield from tree_iter(child, is_leaf)


def tree_leaves(tree: PyTree, is_leaf: IsLeaf = None) -> list[Any]:
    return list(tree_iter(tree, is_leaf))


def tree_structure(tree: PyTree, is_leaf: IsLeaf = None) -> TreeSpec:
    return _collect(tree, is_leaf, [])


def tree_map(
    func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None
) -> PyTree:
    leaves, spec = tree_flatten(tree, is_leaf)
    return spec.unflatten(map(func, leaves, *map(spec.flatten_up_to, rests)))


def tree_map_(
    func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None
) -> PyTree:
    """Calls `func` for its effects, and returns `tree` itself."""
    tree_map(func, tree, *rests, is_leaf=is_leaf)
    return tree


def tree_map_only(
    selector: Any, /, func: Callable[[Any], Any], tree: PyTree, is_leaf: IsLeaf = None
) -> PyTree:
    """Maps the leaves that `selector`, which is a predicate or what `isinstance` takes, picks."""
    is_predicate = callable(selector) and not isinstance(selector, type)

    def maybe(leaf: Any) -> Any:
        is_picked = selector(leaf) if is_predicate else isinstance(leaf, selector)
        return func(leaf) if is_picked else leaf

    return tree_map(maybe, tree, is_leaf=is_leaf)


def tree_all(pred: Callable[[Any], bool], tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return all(map(pred, tree_iter(tree, is_leaf)))


def tree_any(pred: Callable[[Any], bool], tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return any(map(pred, tree_iter(tree, is_leaf)))


def tree_leaves_with_path(tree: PyTree, is_leaf: IsLeaf = None) -> list[tuple[KeyPath, Any]]:
    if (node := _node_def(tree, is_leaf)) is None:
        return [((), tree)]
    if node.flatten_with_keys_fn is None:
        raise ValueError(f"{node.type} was registered without a flatten_with_keys_fn")
    return [
        ((key, *path), leaf)
        for key, child in node.flatten_with_keys_fn(tree)[0]
        for path, leaf in tree_leaves_with_path(child, is_leaf)
    ]


def tree_flatten_with_path(
    tree: PyTree, is_leaf: IsLeaf = None
) -> tuple[list[tuple[KeyPath, Any]], TreeSpec]:
    return tree_leaves_with_path(tree, is_leaf), tree_structure(tree, is_leaf)


def tree_map_with_path(
    func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None
) -> PyTree:
    entries, spec = tree_flatten_with_path(tree, is_leaf)
    rows = zip(entries, *map(spec.flatten_up_to, rests))
    return spec.unflatten(func(*entry, *others) for entry, *others in rows)


def keystr(kp: KeyPath) -> str:
    return "".join(map(str, kp))
