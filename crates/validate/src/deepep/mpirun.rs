//! The internode test under Open MPI. The test itself makes no MPI call: mpirun only starts it.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::Duration;

use fabprov_protocol::Job;
use regex::Regex;

use super::node::{Invocation, Node};

/// Called by its full path, mpirun looks for its daemon at the same path on the other hosts.
const START: &str = r#"if [ -n "$1" ]; then . "$1" && hpcx_load || exit; fi
shift
exec "$(command -v mpirun)" "$@""#;

/// Open MPI gives each rank a process group, but leaves it alone once the rank itself has exited.
const RANK: &str = r#""$@"; status=$?; trap '' TERM; kill -TERM -$$ 2>/dev/null; exit $status"#;

pub const SSH_OPTIONS: [&str; 2] = ["-oBatchMode=yes", "-oConnectTimeout=10"];

pub fn job(
    team: &[&Node],
    invocations: impl Iterator<Item = Invocation>,
    deadline: Duration,
) -> Job {
    let hpcx = team.first().and_then(|first| first.login.software.hpcx.as_ref());
    let hpcx = hpcx.map(|script| script.display().to_string()).unwrap_or_default();
    let mut argv = Vec::from(["bash", "-c", START, "fabprov", &hpcx].map(String::from));
    // Bound to one core, as it would be, a rank hands that core down to all eight of its workers.
    argv.extend(["--allow-run-as-root", "--tag-output", "--bind-to", "none"].map(String::from));
    let mut parameters = vec![
        ("plm_rsh_args", SSH_OPTIONS.join(" ")),
        // Only the first host then needs a way into the others.
        ("plm_rsh_no_tree_spawn", "1".into()),
        ("pml", "ob1".into()),
        ("btl", "self,tcp".into()),
    ];
    if let Some(name) = common_interface(team) {
        parameters
            .extend(["btl_tcp_if_include", "oob_tcp_if_include"].map(|key| (key, name.into())));
    }
    argv.extend(
        parameters.into_iter().flat_map(|(key, value)| ["--mca".into(), key.into(), value]),
    );
    // A program for each rank, as paths and adapters may differ between hosts.
    for (rank, (node, invocation)) in team.iter().zip(invocations).enumerate() {
        argv.extend((rank > 0).then(|| ":".to_owned()));
        let folder = invocation.folder.display().to_string();
        let host = node.target.address.as_str();
        argv.extend(["-np", "1", "--host", host, "--wdir", &folder].map(String::from));
        argv.extend(["sh", "-c", RANK, "fabprov", "env"].map(String::from));
        argv.extend(invocation.env.iter().map(|(name, value)| format!("{name}={value}")));
        argv.extend(invocation.argv);
    }
    Job::new(argv, deadline)
}

/// Left to itself, Open MPI also tries interfaces such as docker0, and hangs on them.
fn common_interface<'a>(team: &[&'a Node]) -> Option<&'a str> {
    let interface = |node: &&'a Node| {
        let network = &node.target.facts.network;
        let is_the_one = network.address?.to_string() == node.target.address;
        network.interface.as_deref().filter(|_| is_the_one)
    };
    let names: BTreeSet<_> = team.iter().map(interface).collect();
    names.first().copied().filter(|_| names.len() == 1)?
}

/// Each rank's own output, and mpirun's. A tag begins every piece that a rank wrote, also where two
/// ranks' pieces share a line.
pub fn split(output: &str, ranks: usize) -> (Vec<String>, String) {
    static TAG: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\[[^\[\]\s,]+,([0-9]+)\]<std(?:out|err)>:").expect("a valid pattern")
    });
    let mut logs = vec![String::new(); ranks + 1];
    for line in output.split_inclusive('\n') {
        let (mut owner, mut start) = (ranks, 0);
        for tag in TAG.captures_iter(line) {
            let whole = tag.get_match();
            logs[owner] += &line[start..whole.start()];
            (owner, start) = (tag[1].parse().unwrap_or(ranks).min(ranks), whole.end());
        }
        logs[owner] += &line[start..];
    }
    let own = logs.pop().unwrap_or_default();
    (logs, own)
}

#[cfg(test)]
mod tests {
    #[test]
    fn pieces_go_back_to_their_ranks() {
        let output = "[1,0]<stdout>:a ...[1,1]<stdout>:b ...[1,0]<stdout>: passed\n\
                      Warning: a note\n\
                      [prterun-n1-7@1,1]<stderr>: passed\n\
                      [1,9]<stdout>:a stranger\n";
        let (logs, own) = super::split(output, 2);
        assert_eq!(logs, ["a ... passed\n", "b ... passed\n"]);
        assert_eq!(own, "Warning: a note\na stranger\n");
    }
}
