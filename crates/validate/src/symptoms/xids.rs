//! What an Xid means, by the action that NVIDIA's catalogue asks for.

use fabprov_host::facts::health::Xid;

use crate::results::{Code, Finding, Subject};

pub fn classify(xid: &Xid, needs_recovery: bool, subject: Subject, evidence: String) -> Finding {
    let (code, cause) = match xid.number {
        144..=150 if xid.is_nonfatal => {
            (Code::XID_NOTED, "an NVLink event that the driver calls nonfatal")
        }
        154 if needs_recovery => {
            (Code::XID_FATAL, "the driver asks for a recovery after another Xid")
        }
        13 | 31 | 43 => (Code::XID_NOTED, "usually a fault of the application"),
        45 => (Code::XID_NOTED, "a job was torn down, after another error or a kill"),
        94 => (Code::XID_NOTED, "a memory error that was contained to one job"),
        63 | 92 => (Code::XID_NOTED, "weak GPU memory; the errors were corrected"),
        121 | 137 => (Code::XID_NOTED, "an error on a link, which went on working"),
        154 => (Code::XID_NOTED, "the driver announces the recovery that another Xid needs"),
        48 | 64 | 95 | 140 => (Code::XID_FATAL, "an uncorrectable error in GPU memory"),
        74 | 136 | 144..=150 | 155 => (Code::XID_FATAL, "an NVLink fault"),
        119 | 120 => (Code::XID_FATAL, "the GPU's system processor stopped answering"),
        46 | 62 | 109 | 110 | 143 | 156 | 158 => (Code::XID_FATAL, "the GPU needs a reset"),
        79 => {
            return Finding::new(Code::XID_FATAL, subject, evidence)
                .cause("the GPU has fallen off the PCI bus")
                .fix("power-cycle the host, and have it replaced if that happens again");
        }
        _ => (Code::XID_NOTED, "see this number in NVIDIA's Xid catalogue"),
    };
    Finding::new(code, subject, evidence).cause(cause)
}
