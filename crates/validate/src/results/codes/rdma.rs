//! The findings of the `rdma` suite.

codes! {
    NO_RDMA_PORT "no-rdma-port" NotRun
        "the host has no RDMA adapter, or its driver is not loaded"
        "check `rdma link`, or leave the suite out"
    RDMA_PORT_MISSING "rdma-port-missing" Failure
        "an adapter fell off the bus, was not passed through, or has another name"
        "check `rdma link` and `dmesg`; if the names differ, set `hcas` on the host"
    RDMA_PORT_DOWN "rdma-port-down" Failure
        "a cable, an optic or the switch port"
        "have the link checked; if the port is unused, list the others in `ports`"
    RDMA_LINK_RATE "rdma-link-rate" Failure
        "the link came up narrow or slow"
        "have the cable reseated or replaced; if the fabric is built so, set `line_rate`"
    RDMA_PORT_SLOW "rdma-port-slow" Failure
        "the port's cable, optic, switch port or PCIe link"
        "check the adapter's PCIe link with `lspci -vv`, then have the cable and optics replaced"
    RDMA_PORT_DEAD "rdma-port-dead" Failure
        "the port is up but passes nothing: a wrong partition, address or MTU, or a firewall"
        "compare its pkeys, GIDs and MTU with a good port's, then have its switch port checked"
    RDMA_PAIR_BAD "rdma-pair-bad" Failure
        "one of these two ends, or the path between them; nothing here tells which"
        "test again with a third host"
    RDMA_PATHS_SLOW "rdma-paths-slow" Failure
        "a switch uplink, congestion, or a fault that comes and goes; the ends pass with other peers"
        "have the switches between these hosts checked; --all-pairs maps every path"
    RDMA_RAIL_SLOW "rdma-rail-slow" Failure
        "something that the rail's ports share, such as a switch"
        "have that rail's switches checked"
    RDMA_FLEET_SLOW "rdma-fleet-slow" Failure
        "something that all hosts share: ACS or ATS, the MTU, flow control, or a floor that does not fit"
        "confirm it with ib_write_bw"
    RDMA_LINK_ERRORS "rdma-link-errors" Failure
        "a dirty or failing cable or optic"
        "have it cleaned or replaced"
    RDMA_FADES "rdma-fades" Failure
        "heat or power under lasting load: an optic, an adapter, or the PCIe path that it shares with a GPU"
        "check the temperatures of both adapters and their optics, and test each end with another peer"
    RDMA_COUNTERS "rdma-counters" Warning
        "loss or congestion on the path, or a counter that is full"
        "on RoCE check PFC and ECN; clear full counters with `perfquery -R`"
    RDMA_COUNTERS_UNREAD "rdma-counters-unread" NotRun
        "the adapter should show its link's error counters and does not, so a link that flaps would go unseen"
        "check `counters/` under the port in /sys/class/infiniband; in a VM, ask the provider for the switch port's, and waive this"
    RDMA_HOST_MEMORY_SLOW "rdma-host-memory-slow" Warning
        "the path between the adapter and the CPU's memory; from GPU memory the port is fast"
        "check the adapter's NUMA node, the host's DIMMs, and what else is running there"
    RDMA_PORT_SKIPPED "rdma-port-skipped" NotRun
        "`hcas` names one port of this adapter, and its other port is up too"
        "list the ports that carry jobs in `ports` under [suites.rdma]"
    RDMA_LATENCY_HIGH "rdma-latency-high" Warning
        "a longer route, congestion, or a CPU that is busy or saving power"
        "set the CPU governor to `performance`, and check the route"
    RDMA_NO_GPU_DIRECT "rdma-no-gpudirect" NotRun
        "neither DMA-BUF nor nvidia-peermem works, so only host memory was tested"
        "use NVIDIA's open kernel modules, or run `modprobe nvidia-peermem`"
    RDMA_NO_PEER "rdma-no-peer" NotRun
        "no working peer was left to test the link against"
        "test it together with another host"
    RDMA_RAILS_GUESSED "rdma-rails-guessed" Warning
        "the host does not show which adapter belongs to which GPU"
        "set `hcas` on the host"
}
