//! The findings of the `nccl` suite.

codes! {
    NCCL_SLOW "nccl-slow" Failure
        "a slow NVLink or port, no GPUDirect, or a wrong topology file"
        "run the gpu and rdma suites, which name the part; if they pass, check NCCL_TOPO_FILE"
    NCCL_SOCKETS "nccl-sockets" Failure
        "NCCL found no usable RDMA port, and fell back to TCP"
        "install libibverbs1 and ibverbs-providers, and check NCCL_IB_HCA and NCCL_IB_DISABLE"
    NCCL_ONE_GPU "nccl-one-gpu" NotRun
        "a collective needs two GPUs to say anything about speed"
        "test it together with another host"
}
