//! The findings of the `deepep` suite, besides those that its logs give.

codes! {
    DEEPEP_MISSING "deepep-missing" NotRun
        "DeepEP is not set up for this login"
        "apply the `deepep` playbook, or set `python` and `path` under [suites.deepep]"
    DEEPEP_NO_PEER "deepep-no-peer" NotRun
        "the internode test needs a second host that can run it, with the same DeepEP"
        "test it with another host, or leave `internode` out of `tests` under [suites.deepep]"
    DEEPEP_SKIPPED "deepep-skipped" NotRun
        "an earlier fault on this host would make it fail or hang too"
        "fix that fault, and run the suite again"
    DEEPEP_HUNG "deepep-hung" Failure
        "a rank waits for a peer or a GPU that does not answer"
        "run the health and rdma suites; if the test is only slow, raise `silence` and `deadline`"
    DEEPEP_PEER_SSH "deepep-peer-ssh" Failure
        "mpirun starts the other ranks over SSH, and has no way in"
        "apply the `peer-access` playbook, or use the default launcher, which needs no SSH between hosts"
    DEEPEP_BAD_HOST "deepep-bad-host" Failure
        "the fault follows this host, not its first partner"
        "run the health, gpu and rdma suites on it, which name the part"
    DEEPEP_RAILS_IDLE "deepep-rails-idle" Failure
        "some GPUs share an adapter while their own stays idle"
        "give each worker its own adapter in NVSHMEM_HCA_LIST; `fabprov facts` shows the map"
    DEEPEP_NO_TRAFFIC "deepep-no-traffic" NotRun
        "the data did not leave through the adapters, so the results are not for RDMA"
        "run it with NVSHMEM_DEBUG=INFO in `env` under [suites.deepep], to see which transport it took"
    DEEPEP_ONE_GPU "deepep-one-gpu" Warning
        "with one GPU the test runs as one process, which sends only to itself"
        "run the suite on hosts with several GPUs to test NVLink and RDMA"
    DEEPEP_NO_COUNTERS "deepep-no-counters" NotRun
        "the adapters do not count what they send, so only the speed can show a shared one"
        "check `counters/port_xmit_data` under the ports in /sys/class/infiniband, or waive this"
    DEEPEP_NO_NVSHMEM "deepep-no-nvshmem" Failure
        "its build found no NVSHMEM, and left out the internode and low-latency kernels"
        "install NVSHMEM, set NVSHMEM_DIR, and build DeepEP again"
    NVSHMEM_VERSION "nvshmem-version" Failure
        "this pair builds and starts, then times out in its first dispatch between nodes"
        "use NVSHMEM 3.4.5, or the DeepEP commit that the `deepep` playbook pins"
    DEEPEP_NCCL_VERSION "deepep-nccl-version" Failure
        "torch brings an older NCCL, and each pip install that resolves torch puts it back"
        "apply the `deepep` playbook, or install the newer NCCL wheel with --no-deps and build DeepEP again"
    DEEPEP_TOOLKIT "deepep-toolkit" Failure
        "DeepEP V2 compiles its kernels when it runs, with the login's nvcc"
        "install that CUDA toolkit, and set CUDA_HOME"
}
