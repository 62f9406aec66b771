//! The internode test under Open MPI. The test itself makes no MPI call: mpirun only starts it.

use std::sync::LazyLock;
use std::time::Duration;

use fabprov_fleet::target::Target;
use fabprov_protocol::Job;
use regex::Regex;

use super::invocation::Invocation;
use crate::remote::mpirun;

/// Open MPI gives each rank a process group, but leaves it alone once the rank itself has exited.
const RANK: &str = r#""$@"; status=$?; trap '' TERM; kill -TERM -$$ 2>/dev/null; exit $status"#;

pub fn job(
    team: &[&Target],
    invocations: impl Iterator<Item = Invocation>,
    deadline: Duration,
) -> Job {
    let mut argv = vec!["--tag-output".to_owned()];
    // A program for each rank, as paths and adapters may differ between hosts.
    for (rank, (target, invocation)) in team.iter().zip(invocations).enumerate() {
        argv.extend((rank > 0).then(|| ":".to_owned()));
        let folder = invocation.folder.display().to_string();
        let host = target.address.as_str();
        argv.extend(["-np", "1", "--host", host, "--wdir", &folder].map(String::from));
        argv.extend(["sh", "-c", RANK, "fabprov", "env"].map(String::from));
        argv.extend(invocation.env.iter().map(|(name, value)| format!("{name}={value}")));
        argv.extend(invocation.argv);
    }
    mpirun::job(None, team, argv, deadline)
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
