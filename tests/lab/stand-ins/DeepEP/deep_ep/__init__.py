"""STAND-IN for DeepEP. A buffer moves no data; it says which adapter it was told to use."""

import os

import deep_ep_cpp


class Buffer:
    def __init__(self, group, uses_rdma):
        if uses_rdma and not deep_ep_cpp.stand_in_has_nvshmem:
            raise RuntimeError("built without NVSHMEM")
        self.adapter = os.environ.get("NVSHMEM_HCA_LIST")
