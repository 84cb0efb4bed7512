"""Data sets, the orders in which to read them, and the loader that makes batches of them."""

from rushlight._unsupported import unsupported
from rushlight.utils.data._utils.collate import default_collate as default_collate
from rushlight.utils.data._utils.collate import default_convert as default_convert
from rushlight.utils.data._utils.worker import get_worker_info as get_worker_info
from rushlight.utils.data.dataloader import DataLoader as DataLoader
from rushlight.utils.data.dataloader import _DatasetKind as _DatasetKind
from rushlight.utils.data.dataset import ChainDataset as ChainDataset
from rushlight.utils.data.dataset import ConcatDataset as ConcatDataset
from rushlight.utils.data.dataset import Dataset as Dataset
from rushlight.utils.data.dataset import IterableDataset as IterableDataset
from rushlight.utils.data.dataset import StackDataset as StackDataset
from rushlight.utils.data.dataset import Subset as Subset
from rushlight.utils.data.dataset import TensorDataset as TensorDataset
from rushlight.utils.data.dataset import random_split as random_split
from rushlight.utils.data.distributed import DistributedSampler as DistributedSampler
from rushlight.utils.data.sampler import BatchSampler as BatchSampler
from rushlight.utils.data.sampler import RandomSampler as RandomSampler
from rushlight.utils.data.sampler import Sampler as Sampler
from rushlight.utils.data.sampler import SequentialSampler as SequentialSampler
from rushlight.utils.data.sampler import SubsetRandomSampler as SubsetRandomSampler
from rushlight.utils.data.sampler import WeightedRandomSampler as WeightedRandomSampler

DataChunk = unsupported("utils.data.DataChunk")
DFIterDataPipe = unsupported("utils.data.DFIterDataPipe")
IterDataPipe = unsupported("utils.data.IterDataPipe")
MapDataPipe = unsupported("utils.data.MapDataPipe")
functional_datapipe = unsupported("utils.data.functional_datapipe")
