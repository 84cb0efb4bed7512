"""Collectives between processes, and parallel training built on them."""

from rushlight._lazy import lazy_attributes as _lazy_attributes


def is_available() -> bool:
    return True


_EXPORTS = {
    "_backends": """
        Backend get_default_backend_for_device is_backend_available is_gloo_available
        is_mpi_available is_nccl_available is_ucc_available is_xccl_available
    """,
    "_collectives": """
        _all_gather_base _reduce_scatter_base
        all_gather all_gather_into_tensor all_gather_single all_reduce all_reduce_coalesced
        all_to_all all_to_all_single barrier broadcast gather monitored_barrier reduce
        reduce_scatter reduce_scatter_single reduce_scatter_tensor scatter
    """,
    "_errors": "DistBackendError DistError DistNetworkError DistStoreError",
    "_messages": "P2POp batch_isend_irecv irecv isend recv send",
    "_objects": """
        all_gather_object broadcast_object_list gather_object recv_object_list scatter_object_list
        send_object_list
    """,
    "_options": """
        AllToAllOptions AllgatherOptions AllreduceOptions BarrierOptions BroadcastOptions
        GatherOptions ReduceOp ReduceOptions ReduceScatterOptions ScatterOptions reduce_op
    """,
    "_process_group": "ProcessGroup Work _coalescing_manager",
    "_rendezvous": "get_node_local_rank is_torchelastic_launched",
    "_stores": "FileStore HashStore PrefixStore Store",
    "_tcp_store": "TCPStore",
    "_world": """
        GroupMember _get_default_group _get_default_store default_pg_timeout destroy_process_group
        get_backend get_backend_config get_global_rank get_group_rank get_process_group_ranks
        get_rank get_world_size group init_process_group is_initialized new_group new_subgroups
        new_subgroups_by_enumeration
    """,
    "_absent": """
        ProcessGroupGloo ProcessGroupNCCL all_gather_coalesced breakpoint
        register_rendezvous_handler rendezvous shrink_group split_group
    """,
    "device_mesh": "DeviceMesh init_device_mesh",
    ".nn.parallel.distributed": "GradBucket",
}

__getattr__, __dir__ = _lazy_attributes(
    __name__,
    """
    algorithms checkpoint constants device_mesh distributed_c10d fsdp nn optim pipelining rpc tensor
    """,
    _EXPORTS,
)
