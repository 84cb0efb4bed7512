"""CUDA graphs exist only so that imports succeed."""

from rushlight._unsupported import unsupported

CUDAGraph = unsupported("cuda.CUDAGraph")
graph = unsupported("cuda.graph")
graph_pool_handle = unsupported("cuda.graph_pool_handle")
