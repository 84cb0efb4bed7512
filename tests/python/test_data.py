"""Data sets, samplers, collation and loaders give what PyTorch's do."""

import collections
import random

import numpy as np
import pytest
from side_by_side import like_pytorch, outcome, submodule

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

Point = collections.namedtuple("Point", "x y")


@like_pytorch
def test_datasets(lib):
    data = submodule(lib, "utils.data")
    rows = data.TensorDataset(lib.arange(10.0).view(5, 2), lib.arange(5))
    joined = rows + data.Subset(rows, [4, 0])
    yield len(joined), [joined[index] for index in (0, 5, -1)], joined.cumulative_sizes
    yield data.Subset(rows, [4, 0, 1])[[0, 2]]
    yield data.StackDataset(a=range(5), b=rows).__getitems__([1, 3]), data.StackDataset("ab")[1]
    for lengths in ([3, 8], [0.3, 0.3, 0.4], [3, 3], [1.5, -0.5]):
        yield outcome(lambda n=lengths: [each.indices for each in data.random_split(range(11), n)])
    for bad in (
        lambda: joined[7],
        lambda: joined[-8],
        lambda: data.TensorDataset(lib.ones(2), lib.ones(3)),
        lambda: data.ConcatDataset([]),
        lambda: data.StackDataset("a", "bc"),
        lambda: list(data.ChainDataset([rows])),
        data.IterableDataset,
    ):
        yield outcome(bad)


@pytest.mark.parametrize("own_generator", [False, True])
@like_pytorch
def test_samplers(lib, own_generator):
    data = submodule(lib, "utils.data")
    source = lib.Generator().manual_seed(3) if own_generator else None
    for sampler in (
        data.RandomSampler(range(9), generator=source),
        data.RandomSampler(range(4), num_samples=10, generator=source),
        data.RandomSampler(range(9), True, 70, source),
        data.SubsetRandomSampler([5, 7, 11, 13], source),
        data.WeightedRandomSampler([0.1, 3, 1, 0, 2], 20, generator=source),
        data.WeightedRandomSampler([0.1, 3, 1, 0, 2], 3, False, source),
        data.BatchSampler(data.SequentialSampler(range(7)), 3, False),
        data.BatchSampler(data.RandomSampler(range(7), generator=source), 3, True),
    ):
        yield len(sampler), list(sampler), list(sampler), lib.rand(1, generator=source)


@like_pytorch
def test_distributed_sampler(lib):
    for size, drop_last, rank in [(10, False, 2), (10, True, 0), (1, False, 3), (8, True, 1)]:
        sampler = lib.utils.data.DistributedSampler(range(size), 4, rank, True, 5, drop_last)
        sampler.set_epoch(2)
        yield len(sampler), list(sampler)
    yield outcome(lambda: lib.utils.data.DistributedSampler(range(3), 2, 2))


@like_pytorch
def test_collation(lib):
    for batch in (
        [1.0, 2],
        [True, False],
        [np.float32(1), np.float32(2)],
        [np.ones((2, 3), "i2")] * 2,
        [("a", 1), ("b", 2)],
        [Point(1, b"x"), Point(2, b"y")],
        [collections.OrderedDict(a=[1, 2], b=lib.ones(2))] * 3,
        [range(2)] * 2,
        [lib.ones(1), lib.ones(1).long()],
        [lib.ones(1), lib.ones(2)],
        [[1], [1, 2]],
        [np.array(["a"])],
        [None],
    ):
        result = outcome(lambda batch=batch: lib.utils.data.default_collate(batch))
        yield type(result).__name__, result
    yield lib.utils.data.default_convert((np.ones(1), np.float32(2), "a", {"a": range(2)}))


@like_pytorch
def test_bad_options(lib):
    for options in (
        {"num_workers": -1},
        {"batch_size": 0},
        {"prefetch_factor": 2},
        {"persistent_workers": True},
        {"shuffle": True, "sampler": [0]},
        {"batch_sampler": [[0]], "batch_size": 2},
        {"batch_size": None, "drop_last": True},
        {"multiprocessing_context": "fork"},
        {"multiprocessing_context": "other", "num_workers": 1},
        {"multiprocessing_context": 3, "num_workers": 1},
        {"timeout": 1},
    ):
        yield outcome(lambda options=options: list(lib.utils.data.DataLoader([1], **options)))
    yield outcome(lambda: setattr(lib.utils.data.DataLoader([1]), "batch_size", 2))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": None},
        {"num_workers": 2, "drop_last": True},
        {"num_workers": 2, "persistent_workers": True, "prefetch_factor": 1},
    ],
    ids=str,
)
@like_pytorch
def test_a_seed_gives_the_same_epochs(lib, options):
    class Noisy:
        def __len__(self):
            return 11

        def __getitem__(self, index):
            item = {"index": index, "noise": lib.rand(600), "name": str(index)}
            if info := lib.utils.data.get_worker_info():
                item["worker"] = [info.id, info.seed, random.random(), np.random.rand()]
            return item

    loader = lib.utils.data.DataLoader(Noisy(), shuffle=True, **{"batch_size": 3, **options})
    yield len(loader), list(loader), list(loader), lib.rand(2)


@pytest.mark.parametrize(
    "options",
    [{}, {"num_workers": 3, "persistent_workers": True}, {"num_workers": 2, "drop_last": True}],
    ids=str,
)
@like_pytorch
def test_streams_of_unequal_length(lib, options):
    class Stream(lib.utils.data.IterableDataset):
        start = 0

        def __iter__(self):
            return iter(range(self.start, self.start + (9, 1, 14)[self.start // 100]))

    def initialise(worker_id):
        lib.utils.data.get_worker_info().dataset.start = 100 * worker_id

    loader = lib.utils.data.DataLoader(Stream(), 2, worker_init_fn=initialise, **options)
    yield next(iter(loader)), list(loader), list(loader), outcome(lambda: len(loader))


@like_pytorch
def test_whole_batches_are_asked_for(lib):
    class Table(list):
        def __getitems__(self, indices):
            return [len(indices) * index for index in indices]

    return list(lib.utils.data.DataLoader(lib.utils.data.Subset(Table(), [3, 1, 2]), 2))


@like_pytorch
def test_batches_of_tensor_rows(lib):
    data = lib.utils.data
    grid = lib.arange(24.0).view(6, 2, 2)
    for column in (grid, grid.mT, grid[:, 0, 0] > 9, grid.clone().requires_grad_()):
        rows = data.TensorDataset(column, lib.arange(6))
        yield list(data.DataLoader(data.random_split(rows, [5, 1])[0], 2, shuffle=True))
        for keys in ([-1, 0], [np.int64(2)], [0, 6]):
            yield outcome(lambda r=rows, k=keys: list(data.DataLoader(r, batch_sampler=[k])))


@like_pytorch
def test_loading_batches_in_order(lib):
    for drop_last in (False, True):
        loader = lib.utils.data.DataLoader(range(5), 2, collate_fn=tuple, drop_last=drop_last)
        yield len(loader), list(loader), lib.rand(1)
