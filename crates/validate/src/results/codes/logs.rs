//! The findings that the log of a test can show.

codes! {
    TEST_CRASHED "test-crashed" Failure
        "the job ended with an error, and the log does not show why"
        "start from the host and the line above; NCCL_DEBUG=INFO and NVSHMEM_DEBUG=INFO say more"
    TEST_PEER_LOST "test-peer-lost" Failure
        "another rank ended first or dropped its connection, and its error is not in this log"
        "read the log of the peer, and `dmesg` on its host"
    TEST_LAUNCHER "test-launcher" Failure
        "MPI or the scheduler could not start the job, so the fabric was not reached"
        "start a simple MPI program on the same nodes in the same way"
    TEST_SETTINGS "test-settings" Failure
        "the job was started with arguments or variables that do not fit the nodes"
        "compare them with what `fabprov facts` shows"
    TEST_SHARED_MEMORY "test-shared-memory" Failure
        "the ranks of one node could not share memory: /dev/shm is too small, is not shared, or was emptied at a logout"
        "give a container a larger /dev/shm (`--shm-size=1g`), and set RemoveIPC=no in logind.conf"
    TEST_NVLINK "test-nvlink" Failure
        "NVLink, or a service that it needs, does not work"
        "run `fabprov validate --suite health,gpu` on these nodes"
    BUILD_FAILED "build-failed" Failure
        "the build ended with an error, and its cause is not a known one"
        "start from the line above; the `deepep-build` playbook installs versions that fit"
    TEST_TIMED_OUT "test-timed-out" Failure
        "a rank stopped answering, or the time limit is too short"
        "check that every rank started, that the nodes reach each other over TCP, and that every port is active"
    TEST_GPU_BUSY "test-gpu-busy" Failure
        "another process holds the GPU or its memory"
        "see who in `nvidia-smi`, and check the compute mode and that each rank has a GPU of its own"
    TEST_CUDA_ERROR "test-cuda-error" Failure
        "a CUDA call failed"
        "look for an Xid in `dmesg`, and run `fabprov validate --suite health,gpu`"
    TEST_SOFTWARE "test-software" Failure
        "a library is missing, or does not fit the others; the fabric was not reached"
        "check the library path, and that every node has the same versions"
    TEST_BOOTSTRAP "test-bootstrap" Failure
        "the ranks could not meet over TCP: a firewall, the wrong interface, or NCCL versions that differ"
        "open TCP between the nodes, set NCCL_SOCKET_IFNAME, and use one NCCL version everywhere"
    TEST_RDMA_ERROR "test-rdma-error" Failure
        "an RDMA operation failed: a bad link, a wrong partition or GID, or ACS in the way of GPUDirect"
        "run `fabprov validate --suite health,rdma` on these nodes, which names the port"
    DEEPEP_TIMEOUT "deepep-timeout" Failure
        "a peer's data never came: a port is down, IBGDA does not work, or NVSHMEM 3.5.19 or later has met a DeepEP from before its fix"
        "run `fabprov validate --suite health,rdma`; the `deepep` playbook installs versions that fit"
    DEEPEP_SINGLE_NIC "deepep-single-nic" Failure
        "all of a node's GPUs send through one adapter, which gives about 7 GB/s where 65 is possible"
        "set NVSHMEM_HCA_LIST to the GPU's own adapter in each worker, before deep_ep.Buffer() is built, as the `deepep` playbook does; one value for all workers does not help"
    DEEPEP_SLOW "deepep-slow" Failure
        "slow links, adapters that are shared, one queue pair on a dual-port adapter, or a slower DeepEP commit"
        "run `fabprov validate --suite health,gpu,rdma`; if they pass, compare with another DeepEP commit"
    LOG_CUT_SHORT "log-cut-short" NotRun
        "the log is an excerpt, or the test hung or was stopped"
        "give the whole output of a run that ended, with its stderr"
    LOG_UNCHECKED "log-unchecked" NotRun
        "nothing shows that the data was checked"
        "give the whole output of a run that checks it"
    LOG_ONE_RANK "log-one-rank" NotRun
        "one rank crosses no link; under mpirun or srun it means that nccl-tests was built without MPI"
        "run two ranks or more; build nccl-tests with `make MPI=1`"
    LOG_SEPARATE_JOBS "log-separate-jobs" NotRun
        "the processes ran separate jobs and did not form one, so nothing crossed the network: nccl-tests was built without MPI, or with another MPI than the launcher's"
        "build nccl-tests with `make MPI=1`, and with srun choose one of `--mpi=list`"
    LOG_NO_FLOOR "log-no-floor" NotRun
        "no floor applies to this run, so its speed was not judged"
        "name the hardware with `--profile NAME` or the inventory's `profile`, or set `floors` in a profile or the suite's settings"
    LOG_SOCKETS "log-sockets" NotRun
        "NCCL found no usable RDMA port and fell back to TCP sockets, so the fabric was not tested"
        "install libibverbs1 and ibverbs-providers, give a container the RDMA devices, and check NCCL_IB_HCA and NCCL_IB_DISABLE"
    IBGDA_FAILED "ibgda-failed" NotRun
        "IBGDA did not start, so any results are not for IBGDA"
        "set the driver options NVreg_EnableStreamMemOPs=1 and PeerMappingOverride=1, update the initramfs and reboot, as the `ibgda` playbook does; check nvidia-peermem"
    CUDA_ERROR_800 "cuda-error-800" Warning
        "the driver does not let the GPU map the adapter: its IBGDA options are not active, or a container's CUDA is newer than the driver"
        "set NVreg_EnableStreamMemOPs=1 and PeerMappingOverride=1 in /etc/modprobe.d, update the initramfs and reboot, as the `ibgda` playbook does"
    DEEPEP_BELOW_USUAL "deepep-below-usual" Warning
        "200 Gb/s links, one queue pair on a dual-port adapter, or a slower DeepEP commit"
        "check the ports' rate with `fabprov validate --suite health,rdma`, and compare with another DeepEP commit"
    DEEPEP_NVLINK_ONLY "deepep-nvlink-only" Warning
        "on one node the low-latency test uses NVLink, so it says nothing about IBGDA"
        "run it with --disable-nvlink too, or on two nodes"
    LOG_UNEVEN "log-uneven" Warning
        "the log holds several runs, nodes or ranks, and they disagree; the slowest was judged"
        "find what changed between them; `fabprov diff` compares two logs"
    LOG_OTHER_GPU "log-other-gpu" NotRun
        "the profile is for another GPU, so its floors may be too low or too high"
        "name the right profile, or none"
    LOG_NO_GPUDIRECT "log-no-gpudirect" Warning
        "its data goes through host memory, which is much slower"
        "load nvidia-peermem there, and run `fabprov validate --suite health`; in a VM, set NCCL_TOPO_FILE"
    ADAPTER_SKIPPED "adapter-skipped" Warning
        "NVSHMEM left out an adapter that it can't use"
        "nothing, unless it is one of the fabric's"
    LOG_WARNING "log-warning" Warning
        "a program printed an error whose cause is not a known one"
        "read the lines around it in the log"
    NCCL_WARNING "nccl-warning" Warning
        "NCCL printed a warning"
        "run with NCCL_DEBUG=INFO to see what led to it"
}
