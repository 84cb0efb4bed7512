"""Building and verifying trees of draft tokens, against plain loops."""

import numpy as np
import pytest
from basics import LONG, longs
from kernel_check import UNWRITTEN, blank, exact, host, rng, tensor

import rushlight as torch
from rushlight import serving
from rushlight._npu.sgl_kernel_npu import sample, speculative


def draft(nodes, topk):
    """What a draft model keeps. Group g of `topk` entries holds the children of `expanded[g]`."""
    expanded, entries, parent_of = [-1], list(range(topk)), {}
    while len(expanded) < nodes:
        expanded.append(rng.choice([e for e in entries if e not in expanded]))
        parent_of |= dict.fromkeys(range(len(entries), len(entries) + topk), expanded[-1])
        entries += range(len(entries), len(entries) + topk)
    kept = [-1]
    while len(kept) < nodes:
        kept.append(
            rng.choice([e for e in entries if e not in kept and parent_of.get(e, -1) in kept])
        )
    kept.sort()
    return expanded, kept[1:], [-1, *(kept.index(parent_of.get(e, -1)) for e in kept[1:])]


def shape_of(parents):
    """The ancestors, depths, first children and next siblings of one tree."""
    nodes = range(len(parents))
    seen = np.eye(len(parents), dtype=int)
    for node in nodes[1:]:
        seen[node] |= seen[parents[node]]
    first = [next((c for c in nodes if parents[c] == n), -1) for n in nodes]
    following = [next((c for c in nodes[n + 1 :] if parents[c] == parents[n]), -1) for n in nodes]
    return seen, seen.sum(1) - 1, first, following


class Forest:
    def __init__(self, batch, nodes, topk):
        self.expanded, self.selected, self.parents = zip(
            *(draft(nodes, topk) for _ in range(batch))
        )
        self.seen, self.depths, *self.links = map(np.array, zip(*map(shape_of, self.parents)))
        self.lengths = np.resize([5, 0, 37], batch)
        self.inputs = longs(self.expanded, self.selected, self.lengths)
        self.positions = self.lengths[:, None] + self.depths

    def flat_mask(self):
        rows = [
            np.pad(s, ((0, 0), (n, 0)), constant_values=1) for s, n in zip(self.seen, self.lengths)
        ]
        return np.concatenate([row.ravel() for row in rows])


@pytest.mark.parametrize(("nodes", "topk"), [(1, 1), (5, 1), (16, 4), (21, 3)])
def test_build_tree(nodes, topk):
    forest = Forest(3, nodes, topk)
    wanted = (forest.seen, forest.positions, *forest.links)
    for got, want in zip(serving.build_tree(*forest.inputs, topk), wanted, strict=True):
        exact(got, want)


@pytest.mark.parametrize("mode", speculative.TreeMaskMode)
def test_the_masks_of_upstream(mode):
    forest = Forest(3, 7, 2)
    want = [forest.flat_mask(), forest.seen.ravel(), (forest.seen << np.arange(7)).sum(2).ravel()]
    mask = tensor(np.ones(len(want[mode]) + 2), torch.uint8 if mode == 2 else torch.bool)
    links = [blank(3, 7, dtype=LONG) for _ in range(3)]
    got = speculative.build_tree_efficient_native(*forest.inputs, mask, *links, 2, 7, mode, 3)
    wanted = [forest.positions.ravel(), np.arange(21).reshape(3, 7), *forest.links]
    for ours, theirs in zip(got, [*wanted, [*want[mode], 1, 1]], strict=True):
        exact(ours, theirs)


def test_orphans_and_padding_are_linked_to_nothing():
    inputs = longs([[-1, 0, 1]], [[0, 2, 4, -1]], [10])
    seen, positions, first, following = serving.build_tree(*inputs, 2)
    exact(seen[0, 3:], [[1, 0, 0, 1, 0], [1, 0, 0, 0, 1]])
    exact(positions, [[10, 11, 12, 11, 11]])
    exact(first, [[1, 2, -1, -1, -1]])
    exact(following, [[-1] * 5])


@pytest.mark.parametrize(
    ("expanded", "selected", "length", "message"),
    [
        ([-1, 4, 2], [2, 4], 0, "cycle"),
        ([-1, 0, 1], [0, 6], 0, "parent 3"),
        ([-1, 0, 1], [0, -2], 0, "entry -2"),
        ([-1, 0, 1], [0, 1], -1, "length is -1"),
        ([-1, 0, 1], [0, 1], 2, "does not fit"),
        ([-1, 0, 1], [0, 1], 2**62, "does not fit"),
    ],
)
def test_a_bad_draft_raises(expanded, selected, length, message):
    mask = tensor(np.zeros(20), torch.bool)
    with pytest.raises(IndexError, match=message):
        serving.build_tree(*longs([expanded], [selected], [length]), 2, flat_mask=mask[:14])[
            0
        ].cpu()
    exact(mask[14:], np.zeros(6))


def walk(parents, candidates, accepts):
    """The accepted nodes, and the tokens that were refused at the last."""
    path = [0]
    while True:
        refused = []
        for child in np.flatnonzero(np.array(parents) == path[-1]):
            if accepts(path[-1], candidates[child], refused):
                path.append(child)
                break
            refused.append(candidates[child])
        else:
            return path, refused


def check_results(got, paths, candidates, last_tokens, width=None, blank_token=-1):
    batch, nodes = candidates.shape
    tokens, places = np.full((batch, nodes), blank_token), np.full((batch, width or nodes), -1)
    for b, path in enumerate(paths):
        tokens[b, path] = [*candidates[b, path[1:]], last_tokens[b]]
        places[b, : len(path)] = b * nodes + np.array(path)
    wanted = (tokens.ravel(), places, [len(path) - 1 for path in paths])
    for ours, want in zip(got, wanted, strict=True):
        exact(ours, want)


def test_verify_greedy():
    forest = Forest(12, 9, 3)
    candidates, target = rng.integers(0, 3, (2, 12, 9))
    paths = [
        walk(parents, own, lambda node, token, _, chosen=chosen: token == chosen[node])[0]
        for parents, own, chosen in zip(forest.parents, candidates, target)
    ]
    assert {len(path) for path in paths} >= {1, 2, 3}
    inputs = longs(candidates, target, *forest.links)
    last = [chosen[path[-1]] for chosen, path in zip(target, paths)]
    check_results(serving.verify_greedy(*inputs), paths, candidates, last)

    # Into the caller's buffers, which have room for one accepted token.
    results = [blank(*shape, dtype=torch.int32) for shape in [(108,), (12, 2), (12,)]]
    places = tensor(np.arange(108).reshape(12, 9), LONG)
    speculative.verify_tree_greedy_native(*results, inputs[0], places, *inputs[2:], inputs[1])
    paths = [path[:2] for path in paths]
    last = [chosen[path[-1]] for chosen, path in zip(target, paths)]
    check_results(results, paths, candidates, last, 2, UNWRITTEN)


@pytest.mark.parametrize(
    ("first", "following", "places", "message"),
    [
        ([1, -1, -1], [-1, 2, 1], [0, 1, 2], "cycle"),
        ([0, -1, -1], [-1, -1, -1], [0, 1, 2], "cycle"),
        ([3, -1, -1], [-1, -1, -1], [0, 1, 2], "node 3"),
        ([1, -1, -1], [-1, -7, -1], [0, 1, 2], "node -7"),
        ([1, -1, -1], [-1, -1, -1], [3, 1, 2], "place 3"),
    ],
)
def test_bad_links_raise(first, following, places, message):
    *inputs, places = longs([[5, 6, 7]], [[5, 5, 5]], [first], [following], [places])
    tokens, path = blank(6, dtype=LONG), blank(1, 9, dtype=LONG)
    with pytest.raises(IndexError, match=message):
        serving.verify_greedy(*inputs, places=places, tokens=tokens[:3], path=path)[0].cpu()
    exact(tokens[3:], [UNWRITTEN] * 3)


def distributions(batch, rows, vocabulary, favourites):
    weights = rng.random((batch, rows, vocabulary)) / vocabulary
    weights[..., favourites] = rng.random((batch, rows, len(favourites)))
    return tensor(weights / weights.sum(2, keepdims=True))


def drawn(weights, coin):
    return np.searchsorted(np.cumsum(weights), coin * weights.sum(), side="right")


@pytest.mark.parametrize(("single", "summed"), [(1, 1), (0.3, 0.8)])
def test_sampling_over_a_tree(single, summed):
    forest, favourites = Forest(6, 6, 2), [3, 1023, 1024, 1500, 2000, 2099]
    candidates = np.array([rng.permutation(favourites) for _ in range(6)])
    target, coins = distributions(6, 6, 2100, favourites), tensor(rng.random((6, 7)))
    paths, last, rejections = [], [], np.zeros((6, 6, 2100))
    for b, (probs, coin) in enumerate(zip(host(target), host(coins))):

        def accepts(node, token, refused, b=b, probs=probs, coin=coin):
            mass = probs[node, [*refused, token]].sum()
            passes = coin[node] <= mass / summed or probs[node, token] >= single
            rejections[b, node, token] = 0 if passes else probs[node, token]
            return passes

        paths.append(walk(forest.parents[b], candidates[b], accepts)[0])
        last.append(drawn((probs - rejections[b])[paths[-1][-1]], coin[6]))
    assert rejections.any() and max(map(len, paths)) > 1

    results = [blank(*shape, dtype=LONG) for shape in [(36,), (6, 6), (6,)]]
    tree, scratch = longs(candidates, np.arange(36).reshape(6, 6), *forest.links), blank(6, 6, 2100)
    sample.tree_speculative_sampling_target_only(
        *results, *tree, coins[:, :6], coins[:, 6], target, scratch, single, summed
    )
    check_results(results, paths, candidates, last, blank_token=UNWRITTEN)
    exact(scratch, rejections)


def test_sampling_along_a_chain():
    favourites = [0, 700, 1299]
    candidates = rng.choice(favourites, (8, 3))
    target, drafts = (distributions(8, rows, 1300, favourites) for rows in (3, 2))
    coins, paths, last = tensor(rng.random((8, 4))), [], []
    for own, p, q, coin in zip(candidates, host(target), host(drafts), host(coins)):
        path, refused = walk(
            [-1, 0, 1], own, lambda n, t, _, p=p, q=q, coin=coin: coin[n] < p[n, t] / q[n, t]
        )
        paths.append(path)
        last.append(drawn(np.maximum(p[path[-1]] - (q[path[-1]] if refused else 0), 0), coin[3]))
    assert {len(path) for path in paths} == {1, 2, 3}
    results = [blank(*shape, dtype=LONG) for shape in [(24,), (8, 3), (8,)]]
    tree = longs(candidates, np.arange(24).reshape(8, 3))
    sample.chain_speculative_sampling_triton(
        *results, *tree, None, None, coins[:, :3], coins[:, 3], target, drafts
    )
    check_results(results, paths, candidates, last, blank_token=UNWRITTEN)


def test_a_token_of_no_probability_is_never_drawn(device):
    vocabulary = 300_000 if device == "cpu" else 3000
    target = np.zeros((4, 1, vocabulary))
    target[:, 0, [1030, vocabulary - 10]] = 0.5
    inputs = (*longs([[0]] * 4), tensor(target), blank(4, 1), tensor([0, 0.49, 0.5, 1]))
    exact(serving.verify_sampled(*inputs)[0], [1030, 1030, vocabulary - 10, vocabulary - 10])


def test_padding_is_never_accepted_and_unknown_tokens_raise():
    rest = (tensor([[[0, 1, 0, 0]] * 2]), tensor([[0, 0]]), tensor([0.5]))
    exact(serving.verify_sampled(*longs([[0, -1]]), *rest)[0], [1, -1])
    with pytest.raises(IndexError, match="token 4"):
        serving.verify_sampled(*longs([[0, 4]]), *rest)[0].cpu()
    with pytest.raises(ValueError, match="threshold"):
        serving.verify_sampled(*longs([[0, 1]]), *rest, sum_threshold=2)


def test_an_empty_batch():
    nothing = blank(0, 4, dtype=LONG)
    assert serving.build_tree(nothing, nothing, nothing[:, 0], 2)[0].shape == (0, 5, 5)
    assert serving.verify_greedy(nothing, nothing)[1].shape == (0, 4)
    assert serving.verify_sampled(nothing, blank(0, 4, 9), blank(0, 4), blank(0))[2].shape == (0,)
