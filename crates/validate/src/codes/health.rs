//! The findings of the `health` suite.

codes! {
    "health"

    HEALTH_UNKNOWN "health-unknown" NotRun
        "it could not be read, so its state is unknown"
        "give the login passwordless sudo; in a container, run this on the host"
    DRIVER_NOT_LOADED "driver-not-loaded" Failure
        "no driver is installed for this kernel, or it refused to load"
        "run `modprobe nvidia` and read `dmesg`; after a kernel upgrade, run `dkms autoinstall`"
    DRIVER_MISMATCH "driver-mismatch" Failure
        "the driver's packages were upgraded while the old module stayed loaded"
        "reboot; then hold the packages, and keep them from unattended upgrades"
    DRIVER_STALE "driver-stale" Warning
        "an upgrade is half done: the host works now, but will differ after its next boot"
        "install every part at one version, run `dkms autoinstall -k KERNEL`, then reboot"
    FABRIC_MANAGER_MISMATCH "fabric-manager-mismatch" Failure
        "Fabric Manager starts only with a driver of exactly its own version"
        "install the matching version, hold it, and restart nvidia-fabricmanager"
    FABRIC_NOT_READY "fabric-not-ready" Failure
        "the NVSwitches are not set up, so CUDA fails with error 802"
        "install and enable nvidia-fabricmanager (on B200, nvlsm too), and read its journal"
    GPUDIRECT_MISSING "gpudirect-missing" Failure
        "adapters cannot reach GPU memory, so traffic goes through the host's"
        "run `modprobe nvidia-peermem` and list it in /etc/modules-load.d, or use the open modules"
    PEERMEM_UNUSABLE "peermem-unusable" Failure
        "the GPU driver was built before OFED was installed, so nvidia-peermem refuses to load"
        "reinstall the GPU driver now that OFED is there, or use the open modules"
    GDRDRV_BROKEN "gdrdrv-broken" Warning
        "gdrdrv was not rebuilt for this kernel and driver, or was never started"
        "rebuild it with DKMS, load it, make /dev/gdrdrv, and confirm with `gdrcopy_sanity`"
    IBGDA_OFF "ibgda-off" Failure
        "the GPU may not map the adapter's doorbells, so IBGDA fails with CUDA error 800"
        "apply the `deepep` playbook, which sets the options, rebuilds the initramfs and reboots"
    IBGDA_CPU_ASSISTED "ibgda-cpu-assisted" Warning
        "without these driver options IBGDA goes through GDRCopy and the CPU, which is slower"
        "apply the `deepep` playbook, which sets the options, rebuilds the initramfs and reboots"
    INITRAMFS_BROKEN "initramfs-broken" Failure
        "its update was cut short or the disk was full: the host would not come back from a reboot"
        "before any reboot, run `update-initramfs -u && sync`"
    MEMLOCK_LOW "memlock-low" Failure
        "RDMA pins memory, so `ibv_reg_mr` and `ibv_create_qp` will fail"
        "set soft and hard memlock to unlimited in /etc/security/limits.conf; in a pod, add IPC_LOCK"
    STACK_UNLIMITED "stack-unlimited" Warning
        "threads then get small stacks, on which NCCL has crashed at start-up"
        "set the stack limit to 8192 in /etc/security/limits.conf"
    CUDA_TOO_NEW "cuda-too-new" Failure
        "programs built for it fail on this driver, with CUDA error 35 or 800"
        "use a build or an image for the driver's CUDA, or upgrade the driver"
    TOOLKIT_MISMATCH "toolkit-mismatch" Warning
        "pip took its default torch; extensions such as DeepEP will not build against it"
        "install torch from the index for the toolkit's CUDA"
    PIP_MISSING "pip-missing" Warning
        "a fresh image may have no pip"
        "run `apt install python3-pip`"
    APT_LISTS_EMPTY "apt-lists-empty" Warning
        "apt does not know the current packages, so an install fails or gets 404"
        "run `apt update` first"
    DEEPEP_NOT_BUILT "deepep-not-built" Warning
        "its build failed; in pip's isolated build it finds no module named torch"
        "apply the `deepep` playbook, or run `pip install --no-build-isolation -e .` there"
    DEEPEP_NO_NVSHMEM "deepep-no-nvshmem" Failure
        "its build found no NVSHMEM, and left out the internode and low-latency kernels"
        "install NVSHMEM, set NVSHMEM_DIR, and build DeepEP again"
    DEEPEP_HCA_UNMAPPED "deepep-hca-unmapped" Warning
        "every worker will take the same adapter: about 7 GB/s between nodes instead of 65"
        "set NVSHMEM_HCA_LIST in each worker before its Buffer is made, as the `deepep` playbook does"
    NVSHMEM_DIR_WRONG "nvshmem-dir-wrong" Warning
        "it names another user's or another Python's folder"
        "set it to what `python3 -c 'import nvidia.nvshmem as m; print(m.__path__[0])'` prints"
    NVSHMEM_LINK_MISSING "nvshmem-link-missing" Warning
        "the wheel has only the versioned name, so DeepEP's build cannot find -l:libnvshmem_host.so"
        "link libnvshmem_host.so to the versioned file"
    NVSHMEM_VERSION "nvshmem-version" Failure
        "this pair builds and starts, then times out in its first dispatch between nodes"
        "use NVSHMEM 3.4.5, or the DeepEP commit that the `deepep` playbook pins"
    DEEPEP_NCCL_VERSION "deepep-nccl-version" Failure
        "torch brings an older NCCL, and each pip install that resolves torch puts it back"
        "apply the `deepep` playbook, or install the newer NCCL wheel with --no-deps and build DeepEP again"
    DEEPEP_TOOLKIT "deepep-toolkit" Failure
        "DeepEP V2 compiles its kernels when it runs, with the login's nvcc"
        "install that CUDA toolkit, and set CUDA_HOME"
    IMEX_INCOMPLETE "imex-incomplete" Failure
        "GPUs of different hosts cannot share memory, so NCCL fails or leaves NVLink"
        "list every peer in /etc/nvidia-imex/nodes_config.cfg, and restart nvidia-imex when idle"
    NVLINK_DOMAINS_DIFFER "nvlink-domains-differ" Warning
        "the hosts are in different racks or partitions, so traffic between them leaves NVLink"
        "test each domain by itself; NCCL_MNNVL_ENABLE=1 turns a silent fallback into an error"
    ACS_ON "acs-on" Failure
        "traffic between GPUs and adapters detours through the CPU"
        "turn ACS off in the BIOS, or run `setpci -s BRIDGE ECAP_ACS+0x6.w=0000` at every boot"
    IOMMU_ON "iommu-on" Failure
        "the IOMMU translates peer-to-peer traffic, which slows or breaks it"
        "boot with `iommu=pt`, or with the IOMMU off"
    ATS_OFF "ats-off" Warning
        "in a VM, RDMA to GPU memory then detours through the CPU"
        "ask the provider to enable ATS; the rdma suite shows what it costs"
    PCIE_LINK "pcie-link" Failure
        "a badly seated card or riser, or a slot that is too slow"
        "power-cycle the host; if the link stays so, have the card reseated or replaced"
    PCIE_ERRORS "pcie-errors" Warning
        "a noisy PCIe link"
        "run the gpu suite, and have the card reseated if the counts rise"
    PCIE_READ_REQUEST "pcie-read-request" Warning
        "small reads can keep the adapter under its line rate"
        "run `setpci -s ADAPTER CAP_EXP+8.w=5000:7000` at every boot"
    TOPOLOGY_FILE_WRONG "topology-file-wrong" Failure
        "NCCL ignores it, and may pair GPUs with distant adapters"
        "point NCCL_TOPO_FILE at the provider's file for this instance type"
    TOPOLOGY_FILE_UNSET "topology-file-unset" Warning
        "NCCL cannot tell which adapter is nearest to each GPU"
        "set NCCL_TOPO_FILE in /etc/nccl.conf to the provider's file for this instance type"
    HCA_SELECTION "hca-selection" Failure
        "a job runs at the pace of its slowest adapter, or fails between unlike ones"
        "list the fabric's adapters exactly, as in NCCL_IB_HCA='=mlx5_1,mlx5_2'"
    NUMA_MISMATCH "numa-mismatch" Warning
        "its traffic crosses between the CPUs"
        "check `hcas` against `nvidia-smi topo -m`, and bind each rank to its GPU's node"
    CPU_GOVERNOR "cpu-governor" Warning
        "CPUs that save power add latency"
        "run `cpupower frequency-set -g performance` at every boot"
    RDMA_NO_LID "rdma-no-lid" Failure
        "no subnet manager has configured the port"
        "start the subnet manager; in a cloud, attach the VM to a partition"
    RDMA_LINK_FLAPS "rdma-link-flaps" Failure
        "a dirty or failing cable or optic"
        "have it cleaned or replaced"
    RDMA_ERROR_HISTORY "rdma-error-history" Warning
        "the link has been noisy or congested at some time since its counters were cleared"
        "run the rdma suite, which fails the port if they rise"
    RDMA_PARTITION "rdma-partition" Failure
        "the port is active, but passes nothing to its peers"
        "attach every node to the same InfiniBand partition"
    RDMA_PKEY_SLOT "rdma-pkey-slot" Warning
        "NCCL, perftest and older NVSHMEM use slot 0 unless told otherwise"
        "set NCCL_IB_PKEY to that slot, and give it to perftest as --pkey_index"
    RDMA_GID "rdma-gid" Failure
        "connections fail with `ibv_modify_qp: Invalid argument`, or cannot be routed"
        "give the port's interface an IP address, and leave NCCL_IB_GID_INDEX unset"
    RDMA_MTU "rdma-mtu" Warning
        "small packets keep the port under its line rate"
        "raise the MTU on hosts and switches; RoCE needs 4200 or more on the interface"
    BOOTSTRAP_BLOCKED "bootstrap-blocked" Failure
        "a firewall or a wrong address: jobs hang as they start"
        "allow TCP between the hosts on 8361 and the ephemeral ports, or set `fabric_address`"
    BOOTSTRAP_INTERFACE "bootstrap-interface" Failure
        "NCCL finds no interface to start on"
        "name one that `ip -br link` lists, or leave NCCL_SOCKET_IFNAME unset"
    ODD_ONE_OUT "odd-one-out" Warning
        "the hosts were not installed or upgraded together"
        "bring them to one version"
    GPU_REMAP_PENDING "gpu-remap-pending" Failure
        "a bad row of memory stays in use until the GPU is reset"
        "reset the GPU with `nvidia-smi -r`, or reboot"
    GPU_REMAP_FAILED "gpu-remap-failed" Failure
        "the GPU has no spare row left for a bad one"
        "have the GPU replaced"
    GPU_MANY_REMAPS "gpu-many-remaps" Warning
        "weak GPU memory; such GPUs are often slow"
        "run the gpu suite, and have the GPU replaced if the count grows"
    XID_FATAL "xid-fatal" Failure
        "the driver has reported a fault of the GPU or of its links"
        "reset the GPU or reboot, and have it replaced if the Xid returns"
    XID_NOTED "xid-noted" Warning
        "usually a fault of the application"
        "look into the job that ran then; suspect the GPU if other jobs raise it too"
    KERNEL_LOG_SHORT "kernel-log-short" Warning
        "older messages were overwritten, and any Xid among them is lost"
        "keep a systemd journal, or boot with a larger `log_buf_len`"
    NVLINK_DOWN "nvlink-down" Failure
        "a link failed to train, or Fabric Manager did not bring it up"
        "reset the GPUs and restart nvidia-fabricmanager; if it stays down, have the board replaced"
    NVLINK_ERRORS "nvlink-errors" Warning
        "a noisy NVLink"
        "run the gpu suite, and have the board checked if `nvidia-smi nvlink -e` keeps rising"
    GPU_NO_P2P "gpu-no-p2p" Failure
        "peer access is turned off, so copies between GPUs go through host memory"
        "check `nvidia-smi topo -p2p r`, Fabric Manager and the driver's options"
    GPU_IN_USE "gpu-in-use" Warning
        "a job is running, so the suites that put load on the host will leave it alone"
        "wait for the job to end"
    GPU_POWER_CAPPED "gpu-power-capped" Warning
        "someone has lowered the limit, which slows the GPU under load"
        "restore it with `nvidia-smi -pl WATTS`"
    GPU_MIG_ON "gpu-mig-on" Warning
        "a GPU that is split has no NVLink, and runs no collective"
        "turn MIG off with `nvidia-smi -mig 0`"
    GPU_ECC_OFF "gpu-ecc-off" Warning
        "memory errors go unseen"
        "turn ECC on with `nvidia-smi -e 1`, and reboot"
    GPU_PERSISTENCE_OFF "gpu-persistence-off" Warning
        "the driver may set the GPU up anew for each job, and forget its error counts"
        "enable nvidia-persistenced with persistence mode on"
}
