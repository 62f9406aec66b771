//! The findings about cables and switches.

codes! {
    CABLES_SWAPPED "cables-swapped" Failure
        "two cables are in each other's places; they run at full speed, but send their rails' traffic through the spines"
        "swap the two cables"
    CABLE_MISPLACED "cable-misplaced" Warning
        "the cable is on another leaf than its rail, so its traffic crosses the spines"
        "move it to its rail's leaf"
    UPLINK_RATE "uplink-rate" Failure
        "a link between switches came up narrow or slow"
        "have the cable reseated or replaced"
    UPLINK_MISSING "uplink-missing" Failure
        "a cable between switches is out, or its port is disabled"
        "have the cable checked; if the fabric is built so, waive this"
    UPLINK_ERRORS "uplink-errors" Failure
        "a dirty or failing cable or optic between switches"
        "have it cleaned or replaced"
    LINK_OLD_ERRORS "link-old-errors" Warning
        "a cable or optic that has had errors; the counters do not say when"
        "run `validate --suite rdma --burn 10m` to see whether they still rise"
    SWITCH_SILENT "switch-silent" NotRun
        "a switch's management agent is down, so the map lacks that switch and its links"
        "have the switch checked, and restarted if it stays silent"
    UPLINK_SLOW "uplink-slow" Failure
        "a link between switches that is up, but retransmits or is congested by other traffic"
        "have the cable and both its ports checked"
    LEAF_SLOW "leaf-slow" Failure
        "the leaf switch or its uplinks, or other jobs' traffic on them"
        "have the switch and its uplinks checked"
    SPINE_SLOW "spine-slow" Failure
        "the spine switch, which slows every path through it"
        "have the switch checked, and routed around until then"
    SPINES_SLOW "spines-slow" Failure
        "something between the leaves; the measurements do not tell which part"
        "have the links that are named checked; where the uplinks cannot be seen, set `oversubscription` under [fabric]"
    HOSTS_CUT_OFF "hosts-cut-off" Failure
        "slow uplinks of a switch that these hosts share"
        "send the list to the fabric's operator"
}
