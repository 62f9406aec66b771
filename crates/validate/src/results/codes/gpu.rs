//! The findings of the `gpu` suite.

codes! {
    NO_GPU "no-gpu" NotRun
        "the host has no NVIDIA GPU, or none was passed through to it"
        "check `lspci -d 10de:`, or leave the suite out"
    GPU_MISSING "gpu-missing" Failure
        "a GPU fell off the bus, or was not passed through"
        "look for Xid 79 in `dmesg`; power-cycle the host, and replace it if the GPU stays away"
    GPU_MEMORY_SLOW "gpu-memory-slow" Failure
        "low memory clocks, heat, or many remapped rows"
        "check `nvidia-smi -q -d CLOCK,TEMPERATURE,ROW_REMAPPER`"
    GPU_HOST_COPY_SLOW "gpu-host-copy-slow" Failure
        "a narrow or slow PCIe link, memory on the wrong NUMA node, or a VM's address translation"
        "check the link in `nvidia-smi -q`; in a VM, send this report to the provider"
    GPU_GEMM_SLOW "gpu-gemm-slow" Failure
        "a lowered power limit, locked clocks, or heat"
        "check `nvidia-smi -q -d POWER,PERFORMANCE`"
    GPU_COMPUTES_WRONGLY "gpu-computes-wrongly" Failure
        "a fault in the GPU's arithmetic that raises no error"
        "take the host out of service, and have the GPU replaced"
    GPU_PEER_SLOW "gpu-peer-slow" Failure
        "NVLinks are down, or the copy detours through the CPU"
        "check `nvidia-smi nvlink -s` and nvidia-fabricmanager; on bare metal, turn ACS off"
    GPU_NO_PEER_ACCESS "gpu-no-peer-access" NotRun
        "the driver allows no direct access between these GPUs"
        "check `nvidia-smi topo -p2p r`; on an NVLink node, check nvidia-fabricmanager"
    GPU_THROTTLED "gpu-throttled" Failure
        "poor cooling or a weak power supply"
        "have the node's cooling and power checked"
    GPU_PCIE_LINK "gpu-pcie-link" Failure
        "the PCIe link trained below what the GPU supports"
        "power-cycle the host; if the link stays so, have the GPU reseated"
    GPU_ECC_UNCORRECTED "gpu-ecc-uncorrected" Failure
        "faulty GPU memory"
        "reset the GPU, and replace it if the errors return"
    GPU_CORRECTED_ERRORS "gpu-corrected-errors" Warning
        "weak GPU memory or a noisy PCIe link; the errors were corrected"
        "run `validate --burn 10m`, and replace the GPU if the counts keep rising"
    GPU_CLOCKS_SET "gpu-clocks-set" Warning
        "someone has limited the GPU's clocks"
        "reset them with `nvidia-smi -rgc -rac`"
    GPU_ECC_UNREAD "gpu-ecc-unread" NotRun
        "ECC is off, or the driver does not show its counts, so memory errors would go unseen"
        "check `nvidia-smi -q -d ECC`; `nvidia-smi -e 1` and a reboot turn it on"
}
