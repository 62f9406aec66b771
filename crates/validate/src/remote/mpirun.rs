//! Builds every `mpirun` command. MPI only starts the ranks and introduces them to each other, so it
//! gets the transport with least to go wrong.

use std::time::Duration;

use fabprov_fleet::target::Target;
use fabprov_protocol::Job;

pub const SSH_OPTIONS: [&str; 2] = ["-oBatchMode=yes", "-oConnectTimeout=10"];

/// Bound to one core, as it would be, a rank hands that core down to all its threads and workers.
pub const OPTIONS: &str =
    "--allow-run-as-root --bind-to none --mca pml ob1 --mca btl self,tcp --mca coll ^hcoll";

/// `$1` is the user's mpirun, if any. Azure's images keep HPC-X in a folder with its version. Called
/// by its full path, mpirun looks for its daemon at the same path on the other hosts.
const FIND: &str = r#"mpirun=${1:-mpirun}
if [ -z "$1" ]; then
  for init in /opt/hpcx/hpcx-init.sh $(ls -dvr /opt/hpcx-*/hpcx-init.sh 2>/dev/null); do
    if [ -r "$init" ]; then . "$init" && hpcx_load || exit; break; fi
  done
fi
shift
command -v -- "$mpirun" >/dev/null || { echo "there is no $mpirun"; exit 127; }
mpirun=$(command -v -- "$mpirun")
"#;

const START: &str = r#"exec "$mpirun" ${LD_LIBRARY_PATH:+-x LD_LIBRARY_PATH} "$@""#;
const FIND_PROGRAM: &str =
    r#"command -v -- "$1" >/dev/null || { echo "there is no $1"; exit 127; }"#;

/// To be run on the first of `hosts`. `program` is the user's mpirun, and `ranks` says what to start
/// where.
pub fn job(
    program: Option<&str>,
    hosts: &[&Target],
    ranks: Vec<String>,
    deadline: Duration,
) -> Job {
    let mut ssh = SSH_OPTIONS.join(" ");
    if let Some(port) = shared(hosts, |host| host.facts.network.ssh_port) {
        ssh += &format!(" -p {port}");
    }
    // Only the first host then needs a way into the others.
    let mut parameters = vec![("plm_rsh_args", ssh), ("plm_rsh_no_tree_spawn", "1".into())];
    // Left to itself, Open MPI also tries interfaces such as docker0, and hangs on them. The
    // interface is known only for the address that was detected.
    let interface = shared(hosts, |Target { facts, address, .. }| {
        facts.network.interface.clone().filter(|_| facts.network.address == address.parse().ok())
    });
    if let Some(name) = interface {
        parameters
            .extend(["btl_tcp_if_include", "oob_tcp_if_include"].map(|key| (key, name.clone())));
    }
    let parameters =
        parameters.into_iter().flat_map(|(key, value)| ["--mca".into(), key.into(), value]);
    let arguments = OPTIONS.split(' ').map(String::from).chain(parameters).chain(ranks);
    script(START, program, arguments, deadline)
}

/// Exits with 0 if mpirun and `test` are there, and else says which is not.
pub fn check(program: Option<&str>, test: &str, deadline: Duration) -> Job {
    script(FIND_PROGRAM, program, [test.to_owned()], deadline)
}

fn script(
    then: &str,
    program: Option<&str>,
    arguments: impl IntoIterator<Item = String>,
    deadline: Duration,
) -> Job {
    let start = ["bash", "-c", &format!("{FIND}{then}"), "fabprov", program.unwrap_or_default()];
    let argv: Vec<_> = start.map(String::from).into_iter().chain(arguments).collect();
    Job { merge_stderr: true, ..Job::new(argv, deadline) }
}

/// The value that every host has, if there is one.
fn shared<T: PartialEq>(hosts: &[&Target], of: impl Fn(&Target) -> Option<T>) -> Option<T> {
    let first = of(hosts.first()?)?;
    hosts.iter().all(|host| of(host).as_ref() == Some(&first)).then_some(first)
}
