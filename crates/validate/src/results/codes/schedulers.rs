//! The findings of the `nccl-tests` suite, and those about Slurm and Kubernetes.

codes! {
    NCCL_NODE_SLOW "nccl-node-slow" Failure
        "one of this node's ports, GPUs or NVLinks: it is slow with peers that are fast with others"
        "drain the node and send this report to its provider; with SSH, `--suite health,gpu,rdma` names the part"
    NCCL_PAIRS_SLOW "nccl-pairs-slow" Failure
        "no one node explains it: a switch between them, or something that they share"
        "check NCCL_TOPO_FILE, NCCL_IB_HCA and GPUDirect, then have the switches checked"
    NODE_SHORT_OF_GPUS "node-short-of-gpus" Failure
        "a GPU fell off the bus, or the scheduler has not been told of it"
        "check `nvidia-smi -L` on the node"
    NODE_SHORT_OF_RDMA "node-short-of-rdma" Failure
        "the Network Operator is missing, an adapter is down, or the resource has another name"
        "check the Network Operator's pods on the node, or set `rdma_resource` and `rdma_devices` under [kubernetes]"
    NODE_UNAVAILABLE "node-unavailable" NotRun
        "the scheduler will place no job there, so it was not tested"
        "return it to service, or leave it out of `nodes`"
    TOO_FEW_NODES "too-few-nodes" NotRun
        "there are not enough working GPU nodes for the test"
        "lower `nodes`, or check `partition` or `node_selector`"
    NCCL_TESTS_MISSING "nccl-tests-missing" NotRun
        "nccl-tests or Open MPI is not installed, or is elsewhere"
        "set `program` and `mpirun` under [suites.nccl-tests], or run the `nccl` suite, which needs neither"
    WRONG_JOB_SIZE "wrong-job-size" NotRun
        "the ranks did not form one job: nccl-tests was built without MPI, or its MPI does not fit the launcher"
        "build it with `make MPI=1`; on Slurm, set `mpi` to one that `srun --mpi=list` shows"
    SCHEDULER_ERROR "scheduler-error" NotRun
        "the scheduler could not be asked, or refused"
        "run the same command by hand; `--render` shows the job"
    JOB_NOT_STARTED "job-not-started" NotRun
        "the nodes are in use, or the job asks for more than it may have"
        "try again when they are free, test fewer `nodes`, or raise `start_timeout` under [suites.nccl-tests]"
    JOB_CANCELLED "job-cancelled" NotRun
        "someone else, or the scheduler, ended the job"
        "run it again"
    SLURM_NO_PYXIS "slurm-no-pyxis" NotRun
        "srun cannot start containers"
        "have Pyxis installed, or set `program` under [suites.nccl-tests] to an all_reduce_perf on the nodes, and no `image`"
    IMAGE_NOT_PULLED "image-not-pulled" NotRun
        "the image's name is wrong, it needs a login, or the nodes can't reach its registry"
        "check `image`; on Kubernetes, a private one needs `image_pull_secret`"
    NO_MPI_OPERATOR "no-mpi-operator" NotRun
        "the MPI Operator is not installed, or not running"
        "run `kubectl apply --server-side -f https://raw.githubusercontent.com/kubeflow/mpi-operator/v0.6.0/deploy/v2beta1/mpi-operator.yaml`, and check its pod"
    NO_COMPUTE_DOMAIN "no-compute-domain" NotRun
        "NVLink between nodes needs NVIDIA's DRA driver, which is not installed"
        "enable Dynamic Resource Allocation and GPU Feature Discovery, and install NVIDIA's DRA driver for GPUs"
    POD_UNSCHEDULABLE "pod-unschedulable" NotRun
        "other pods hold the GPUs, or the nodes have a taint or too little memory"
        "free the nodes, or set `tolerations` or `memory` under [kubernetes]; to wait for an autoscaler, raise `patience`"
    JOB_LEFT "job-left" Warning
        "the job is still in the cluster"
        "delete it"
}
