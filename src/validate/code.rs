//! Every kind of finding. The ids are stable, and docs/findings.md lists them.

use serde::{Deserialize, Serialize};

/// The gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Failure,
    /// A check could not run, so the verdict is at best `incomplete`.
    NotRun,
    Warning,
}

macro_rules! codes {
    ($($variant:ident $id:literal $severity:ident $cause:literal $fix:literal)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Code { $(#[serde(rename = $id)] $variant,)* }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn id(self) -> &'static str {
                match self { $(Self::$variant => $id,)* }
            }

            pub fn severity(self) -> Severity {
                match self { $(Self::$variant => Severity::$severity,)* }
            }

            /// The likely cause and the fix, unless a finding knows better.
            pub fn advice(self) -> (&'static str, &'static str) {
                match self { $(Self::$variant => ($cause, $fix),)* }
            }
        }
    };
}

codes! {
    HostLost "host-lost" Failure
        "the host could not be reached, or its connection ended"
        "check that the host is up, and read its console and `journalctl -k`"
    BenchFailed "bench-failed" Failure
        "the driver or a library returned an error"
        "look for an Xid or an adapter error in `dmesg`"
    BenchCrashed "bench-crashed" Failure
        "a library crashed, or the kernel killed the process"
        "look for an Xid or the OOM killer in `dmesg`"
    BenchHung "bench-hung" Failure
        "a device or a peer stopped answering"
        "look for an Xid in `dmesg`; if the host is only slow, raise the suite's `deadline`"
    WrongData "wrong-data" Failure
        "faulty memory, arithmetic or link"
        "take the node out of service, and send this report to its provider"
    Busy "busy" NotRun
        "someone is using it, so it was left alone"
        "wait for the work to end, or pass --force"
    MissingLibrary "missing-library" NotRun
        "a library that this check needs is absent or does not load"
        "install it"
    Unsupported "unsupported" NotRun
        "the hardware, as it is set up, cannot run this check"
        "leave the suite out for this host"
    NothingToTest "nothing-to-test" NotRun
        "every host failed before validation, or no suite was chosen"
        "mend the hosts, or name a suite with --suite"
    NoFloor "no-floor" Warning
        "no profile, rate or fleet gives a speed to expect, so only the data was judged"
        "set `floors` under the suite's settings, or add a profile"

    NoGpu "no-gpu" NotRun
        "the host has no NVIDIA GPU, or none was passed through to it"
        "check `lspci -d 10de:`, or leave the suite out"
    GpuMissing "gpu-missing" Failure
        "a GPU fell off the bus, or was not passed through"
        "look for Xid 79 in `dmesg`; power-cycle the host, and replace it if the GPU stays away"
    GpuMemorySlow "gpu-memory-slow" Failure
        "low memory clocks, heat, or many remapped rows"
        "check `nvidia-smi -q -d CLOCK,TEMPERATURE,ROW_REMAPPER`"
    GpuHostCopySlow "gpu-host-copy-slow" Failure
        "a narrow or slow PCIe link, memory on the wrong NUMA node, or a VM's address translation"
        "check the link in `nvidia-smi -q`; in a VM, send this report to the provider"
    GpuGemmSlow "gpu-gemm-slow" Failure
        "a lowered power limit, locked clocks, or heat"
        "check `nvidia-smi -q -d POWER,PERFORMANCE`"
    GpuPeerSlow "gpu-peer-slow" Failure
        "NVLinks are down, or the copy detours through the CPU"
        "check `nvidia-smi nvlink -s` and nvidia-fabricmanager; on bare metal, turn ACS off"
    GpuThrottled "gpu-throttled" Failure
        "poor cooling or a weak power supply"
        "have the node's cooling and power checked"
    GpuPcieLink "gpu-pcie-link" Failure
        "the PCIe link trained below what the GPU supports"
        "power-cycle the host; if the link stays so, have the GPU reseated"
    GpuEccUncorrected "gpu-ecc-uncorrected" Failure
        "faulty GPU memory"
        "reset the GPU, and replace it if the errors return"
    GpuCorrectedErrors "gpu-corrected-errors" Warning
        "weak GPU memory or a noisy PCIe link; the errors were corrected"
        "run `validate --burn 10m`, and replace the GPU if the counts keep rising"
    GpuClocksSet "gpu-clocks-set" Warning
        "someone has limited the GPU's clocks"
        "reset them with `nvidia-smi -rgc -rac`"

    NoRdmaPort "no-rdma-port" NotRun
        "the host has no RDMA adapter, or its driver is not loaded"
        "check `rdma link`, or leave the suite out"
    RdmaPortMissing "rdma-port-missing" Failure
        "an adapter fell off the bus, was not passed through, or has another name"
        "check `rdma link` and `dmesg`; if the names differ, set `hcas` on the host"
    RdmaPortDown "rdma-port-down" Failure
        "a cable, an optic or the switch port"
        "have the link checked; if the port is unused, list the others in `ports`"
    RdmaLinkRate "rdma-link-rate" Failure
        "the link came up narrow or slow"
        "have the cable reseated or replaced; if the fabric is built so, set `line_rate`"
    RdmaPortSlow "rdma-port-slow" Failure
        "the port's cable, optic, switch port or PCIe link"
        "check the adapter's PCIe link with `lspci -vv`, then have the cable and optics replaced"
    RdmaPortDead "rdma-port-dead" Failure
        "the port is up but passes nothing: a wrong partition, address or MTU, or a firewall"
        "compare its pkeys, GIDs and MTU with a good port's, then have its switch port checked"
    RdmaPairBad "rdma-pair-bad" Failure
        "one of these two ends, or the path between them; nothing here tells which"
        "test again with a third host"
    RdmaPathsSlow "rdma-paths-slow" Failure
        "a switch uplink, congestion, or a fault that comes and goes; the ends pass with other peers"
        "have the switches between these hosts checked; --all-pairs maps every path"
    RdmaRailSlow "rdma-rail-slow" Failure
        "something that the rail's ports share, such as a switch"
        "have that rail's switches checked"
    RdmaFleetSlow "rdma-fleet-slow" Failure
        "something that all hosts share: ACS or ATS, the MTU, flow control, or a floor that does not fit"
        "confirm it with ib_write_bw"
    RdmaLinkErrors "rdma-link-errors" Failure
        "a dirty or failing cable or optic"
        "have it cleaned or replaced"
    RdmaCounters "rdma-counters" Warning
        "loss or congestion on the path, or a counter that is full"
        "on RoCE check PFC and ECN; clear full counters with `perfquery -R`"
    RdmaLatencyHigh "rdma-latency-high" Warning
        "a longer route, congestion, or a CPU that is busy or saving power"
        "set the CPU governor to `performance`, and check the route"
    RdmaNoGpuDirect "rdma-no-gpudirect" NotRun
        "neither DMA-BUF nor nvidia-peermem works, so only host memory was tested"
        "use NVIDIA's open kernel modules, or run `modprobe nvidia-peermem`"
    RdmaNoPeer "rdma-no-peer" NotRun
        "no working peer was left to test the link against"
        "test it together with another host"
    RdmaRailsGuessed "rdma-rails-guessed" Warning
        "the host does not show which adapter belongs to which GPU"
        "set `hcas` on the host"

    NcclSlow "nccl-slow" Failure
        "a slow NVLink or port, no GPUDirect, or a wrong topology file"
        "run the gpu and rdma suites, which name the part; if they pass, check NCCL_TOPO_FILE"
    NcclSockets "nccl-sockets" Failure
        "NCCL found no usable RDMA port, and fell back to TCP"
        "install libibverbs1 and ibverbs-providers, and check NCCL_IB_HCA and NCCL_IB_DISABLE"
    NcclOneGpu "nccl-one-gpu" NotRun
        "a collective needs two GPUs to say anything about speed"
        "test it together with another host"
}
