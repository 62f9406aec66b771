//! The messages that show what went wrong. To teach the readers another, add a row.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Regex, RegexSet};

use super::text::quote;
use crate::logs::standard::Standard;
use crate::results::{Code, Finding, Severity};

const QUOTES_KEPT: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Weight {
    Certain,
    /// Libraries retry or work around it, so in a run that finished it is only a warning.
    Survivable,
    /// Follows from any other failure, so it is reported only when there is none.
    Vague,
}
use Weight::{Certain, Survivable, Vague};

struct Symptom {
    code: Code,
    weight: Weight,
    /// What it matches is quoted as the evidence.
    pattern: &'static str,
    /// A cause and a fix, where they are better known than the code's.
    advice: Option<(&'static str, &'static str)>,
}

const fn symptom(code: Code, weight: Weight, pattern: &'static str) -> Symptom {
    Symptom { code, weight, pattern, advice: None }
}

impl Symptom {
    const fn advise(self, cause: &'static str, fix: &'static str) -> Self {
        Self { advice: Some((cause, fix)), ..self }
    }
}

/// The most telling first: a line counts for the first row that it matches, and for any later row
/// that is graver.
#[rustfmt::skip]
const SYMPTOMS: &[Symptom] = &[
    symptom(Code::DEEPEP_TIMEOUT, Certain, r"DeepEP (?:error: )?[A-Za-z ()-]{0,40}timeout(?: \([A-Za-z ]+\))?"),
    symptom(Code::DEEPEP_TIMEOUT, Certain, r"Dispatch CPU wait exception")
        .advise("a rank died, or its traffic does not arrive", "read each node's first error, and run `fabprov validate --suite health,rdma`"),
    symptom(Code::TEST_SOFTWARE, Certain, r"Duplicate NCCL runtime found|Invalid NCCL versions|compile-time and runtime versions must be the same")
        .advise("torch loaded another NCCL than the one that DeepEP V2 was built with",
                "take other copies of NCCL and its plugins out of LD_LIBRARY_PATH, and build DeepEP again if NCCL has changed"),
    symptom(Code::TEST_SOFTWARE, Certain, r"Arguments mismatch for instruction 'mov'|NVCC compilation failed")
        .advise("DeepEP V2 could not compile its kernels; on Blackwell it needs CUDA 13.1", "install a newer CUDA toolkit, and set CUDA_HOME"),
    symptom(Code::TEST_SOFTWARE, Certain, r"Failed to get RDMA connection speed")
        .advise("DeepEP V2 asks `ibstat` for the rate of mlx5_0 to choose its number of SMs", "give the test --num-sms, or install infiniband-diags"),
    symptom(Code::TEST_RDMA_ERROR, Certain, r"NCCL G(?:IN|DAKI) is unavailable|GIN_IB_PROXY does not support specifying qp depth")
        .advise("NCCL can't let the GPUs drive the adapters, which DeepEP V2 needs even on one node",
                "check for rdma-core 44 or later and GPUDirect; on dual-port adapters set NCCL_IB_MERGE_NICS=0; with no adapters set EP_DISABLE_GIN=1"),
    symptom(Code::TEST_SOFTWARE, Certain, r"AssertionError: .*num_worst_tokens.*")
        .advise("a bug in the legacy internode test of DeepEP V2, not in the fabric",
                "use the last V1 commit, 567632d, as the `deepep` playbook does"),
    symptom(Code::WRONG_DATA, Certain, r"assert (?:calc_diff\(|diff <|torch\.(?:allclose|equal|isnan)\(|\(check_x).*|AssertionError: Diff: .*")
        .advise("DeepEP's check of the data failed: a faulty GPU or link, or a build that does not fit the GPU",
                "run `fabprov validate --suite gpu,rdma`; if they pass, rebuild with DISABLE_AGGRESSIVE_PTX_INSTRS=1"),
    symptom(Code::TEST_GPU_BUSY, Certain, r"[A-Za-z()/ -]*busy or unavailable|CUDA (?:error: )?out of memory|Test CUDA failure \S+ 'out of memory'|Duplicate GPU detected.*"),
    symptom(Code::TEST_SOFTWARE, Certain, r"CUDA driver is a stub library")
        .advise("the CUDA toolkit's stub of libcuda was loaded in place of the driver's",
                "take the `stubs` folder out of LD_LIBRARY_PATH; in a container, use the NVIDIA runtime"),
    symptom(Code::TEST_SOFTWARE, Certain, r"CUDA driver version is insufficient[A-Za-z ]*|unsupported display driver / cuda driver combination|forward compatibility was attempted[A-Za-z ]*")
        .advise("the program's CUDA is newer than the host's driver", "use an older image or build, or a newer driver"),
    symptom(Code::TEST_SOFTWARE, Certain, r"no kernel image is available[A-Za-z ]*")
        .advise("it was built for another GPU", "rebuild it for this one, with TORCH_CUDA_ARCH_LIST or NVCC_GENCODE"),
    symptom(Code::TEST_SOFTWARE, Certain, r"NVSHMEM is disabled during compilation")
        .advise("DeepEP was built without NVSHMEM", "install the NVSHMEM wheel or set NVSHMEM_DIR, then rebuild DeepEP"),
    symptom(Code::TEST_SOFTWARE, Certain, r"error while loading shared libraries.*|(?:ModuleNotFound|Import)Error: .*|symbol lookup error.*"),
    symptom(Code::TEST_CUDA_ERROR, Certain, r"system not yet initialized")
        .advise("Fabric Manager is not running, or does not match the driver", "check `systemctl status nvidia-fabricmanager`"),
    symptom(Code::CUDA_ERROR_800, Certain, r"cudaHostRegister with IoMemory failed with error=800|cudaErrorNotPermitted"),
    symptom(Code::IBGDA_FAILED, Certain, r"init failed for transport: IBGDA|GPU cannot map UAR(?: of device [A-Za-z0-9_]+)?|(?:device [A-Za-z0-9_]+ )?cannot allocate buffer on the specified memory type"),
    symptom(Code::TEST_RDMA_ERROR, Certain, r"Got (?:completion|CQE) (?:from peer|with error).*"),
    symptom(Code::TEST_RDMA_ERROR, Survivable, r"(?:ibv_reg_mr|ibv_create_qp|ibv_create_cq)[a-z_0-9]* failed.*")
        .advise("memory could not be pinned: the memlock limit is low, or GPUDirect does not work",
                "set memlock to unlimited (in a pod, add IPC_LOCK), and check nvidia-peermem"),
    symptom(Code::TEST_RDMA_ERROR, Survivable, r"ibv_modify_qp failed.*|Unable to create ah")
        .advise("two ports could not be connected: a wrong GID or partition, or adapters on different networks",
                "name only the fabric's adapters in NCCL_IB_HCA or NVSHMEM_HCA_LIST, and check the GID index"),
    symptom(Code::TEST_BOOTSTRAP, Survivable, r"NCCL WARN (?:Net : |Bootstrap : |socket[A-Za-z]*: |Message truncated).*"),
    symptom(Code::TEST_BOOTSTRAP, Certain, r"Dist(?:Network|Store)Error.*|The client socket has timed out.*|The server socket has failed to listen.*")
        .advise("the nodes could not meet on the rendezvous port, 8361 by default",
                "open that port between the nodes, check that nothing else holds it, and check MASTER_ADDR, WORLD_SIZE and RANK"),
    symptom(Code::TEST_BOOTSTRAP, Certain, r"(?:ORTE|PRTE) was unable to reliably start[a-z ]*|Host key verification failed|Permission denied \(publickey[a-z,-]*\)")
        .advise("mpirun could not start its daemon on another node",
                "set up passwordless SSH between the nodes (the `ssh_mesh` task), and install MPI at the same path on each"),
    symptom(Code::TEST_TIMED_OUT, Certain, r"Test timeout.*|DUE TO TIME LIMIT|Watchdog caught collective operation timeout|time limit for job execution has been reached"),
    symptom(Code::TEST_CUDA_ERROR, Certain, r"(?:[^\s:]+: )?Test CUDA failure.*|Failed: CUDA error.*|Error: CUDA error.*"),
    symptom(Code::TEST_CUDA_ERROR, Survivable, r"NCCL WARN Cuda failure.*|cuMemCreate failed"),
    symptom(Code::TEST_CRASHED, Certain, r"Failed: Assertion error.*|Assertion failed: .*|NVSHMEM API called before NVSHMEM initialization has completed"),
    symptom(Code::TEST_CRASHED, Vague, r"(?:[^\s:]+: )?Test NCCL failure.*|(?:Runtime|Assertion|Value|Type|Name|OS|Attribute|Key|Index|FileNotFound|DistBackend)Error(?::.*|\s*$)"),
    symptom(Code::TEST_CRASHED, Vague, r"Segmentation fault|Bus error|Illegal instruction|core dumped|oom[-_]kill|terminate called.*|(?:exited on|terminated with) signal.*|Signal: [A-Z].*|(?:^|[0-9] )Killed(?:\s|$)"),
    symptom(Code::TEST_CRASHED, Vague, r"Exit code: +[1-9][0-9]*|srun: error: .*(?:task|Task|Unable).*|(?:mpirun|prterun) (?:detected that|noticed that|has exited due to|was unable to).*|MPI_ABORT was invoked|An error occurred in MPI_[A-Za-z_]+"),
    symptom(Code::TEST_CRASHED, Vague, r"Test failure \S+|Traceback \(most recent call last\)|Process(?:Raised|Exited)Exception|non-zero status: [0-9]+.*exiting"),
    symptom(Code::NCCL_WARNING, Vague, r"NCCL WARN .*"),
];

static ANY: LazyLock<RegexSet> = LazyLock::new(|| {
    RegexSet::new(SYMPTOMS.iter().map(|symptom| symptom.pattern)).expect("valid patterns")
});

#[derive(Default)]
pub struct Symptoms {
    /// By row of the table.
    seen: BTreeMap<usize, Sighting>,
}

struct Sighting {
    pattern: Regex,
    quotes: Vec<String>,
}

impl Symptoms {
    pub fn line(&mut self, line: &str) {
        if !ANY.is_match(line) {
            return;
        }
        let mut gravest = None;
        for row in ANY.matches(line) {
            let Symptom { code, weight, pattern, .. } = SYMPTOMS[row];
            let gravity = (code.severity(), weight == Survivable);
            if gravest.is_some_and(|gravest| gravest <= gravity) {
                continue;
            }
            gravest = Some(gravity);
            let Sighting { pattern, quotes } = self.seen.entry(row).or_insert_with(|| Sighting {
                pattern: Regex::new(pattern).expect("a valid pattern"),
                quotes: Vec::new(),
            });
            if quotes.len() < QUOTES_KEPT {
                let text = pattern.find(line).map(|text| quote(text.as_str()));
                quotes.extend(text.filter(|text| !quotes.contains(text)));
            }
        }
    }

    pub fn has(&self, code: Code) -> bool {
        self.seen.keys().any(|&row| SYMPTOMS[row].code == code)
    }

    /// `known` is what the figures have shown already.
    pub fn findings(&self, standard: &Standard, finished: bool, known: &[Finding]) -> Vec<Finding> {
        let mut explained = known.iter().any(|finding| finding.code == Code::WRONG_DATA);
        let mut findings = Vec::new();
        for (&row, Sighting { quotes, .. }) in &self.seen {
            let Symptom { code, weight, advice, .. } = SYMPTOMS[row];
            if weight == Vague && explained {
                continue;
            }
            let (cause, fix) = advice.unwrap_or(code.advice());
            let survived = weight == Survivable && finished;
            let severity = if survived { Severity::Warning } else { code.severity() };
            explained |= severity == Severity::Failure;
            findings.extend(quotes.iter().map(|text| Finding {
                severity,
                ..standard.finding(code, text).cause(cause).fix(fix)
            }));
        }
        findings
    }
}
