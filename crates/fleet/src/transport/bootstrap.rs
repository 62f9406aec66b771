//! Starts the agent on a host, uploading it only if the host has no copy with the right hash.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use fabprov_model::error::{Context, Error, ErrorKind, Result};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};

use super::agent_binary::AgentBinary;
use super::dialer::{Dialer, Pipes};
use super::session::Session;

const UPLOAD_TIMEOUT: Duration = Duration::from_secs(300);
const LAST_WORDS: Duration = Duration::from_millis(50);
const MAX_NOISE_BYTES: u64 = 1 << 20;

/// It goes through any login shell as one quoted word, so it holds no `'`, `!` or backslash.
/// Its answers begin with a random marker, because start-up files may print anything first.
///
/// Hashing the agent costs more than the login, so a stamp that is newer than it stands for a hash
/// that matched, unless `recheck` is set. The usual way through starts no other program.
/// A good copy is never replaced, as a host that shares the home may be running it.
const SCRIPT: &str = r#"
say() { echo; echo "$marker $*"; };
is_agent() { case $(sha256sum <"$1") in $hash*) ;; *) false;; esac; };
is_own() { [ -O "$folder" ] || return; if [ -h "$folder" ]; then false; fi; };
stamp() { true >"$agent.ok"; } 2>/dev/null;
put_in_place() { ln "$new" "$agent" 2>/dev/null || { [ -x "$agent" ] && is_agent "$agent"; } || mv -f "$new" "$agent"; };
try_copy() {
  agent=$folder/agent-$hash; is_own && [ -x "$agent" ] || return;
  [ -z "$recheck" ] && [ "$agent.ok" -nt "$agent" ] || { is_agent "$agent" || return; stamp; };
  say ready; exec "$agent" serve;
};
{ read -r machine </proc/sys/kernel/arch; } 2>/dev/null || machine=$(uname -m);
choose; [ -n "$hash" ] || { say arch "$machine"; exit; };
folder=$HOME/.cache/fabprov; try_copy;
uid=$(id -u); set -- "$folder" /var/tmp/fabprov-$uid /dev/shm/fabprov-$uid;
for folder in "$2" "$3"; do try_copy; done;
for folder; do
  [ -d "$folder" ] || (umask 077; mkdir -p "$folder") 2>/dev/null;
  is_own || continue;
  agent=$folder/agent-$hash; new=$agent.$marker;
  chmod 700 "$folder" && true >"$new" && chmod 700 "$new" && [ -x "$new" ] || { rm -f "$new"; continue; };
  find "$folder" -name "agent-*" -mtime +30 -delete;
  say send "$machine"; read -r size; head -c "$size" | { gzip -dc >"$new"; cat >/dev/null; };
  is_agent "$new" && put_in_place || { rm -f "$new"; continue; };
  rm -f "$new"; stamp; say ready; exec "$agent" serve;
done;
say nowhere
"#;

/// The usual way through [`SCRIPT`], for a login shell that is bash. It spares the start of `sh`,
/// and runs after the user's start-up files, so it leaves no trace if it does not apply.
const SHORTCUT: &str = r#"
test "$SHELL" = /bin/bash && eval 'test "$0" = bash' && eval '
fabprov_agent=$HOME/.cache/fabprov/agent-HASH;
if [ "${HOSTTYPE-}" = ARCH ] && [ -O "$HOME/.cache/fabprov" ] && [ -x "$fabprov_agent" ] && [ "$fabprov_agent.ok" -nt "$fabprov_agent" ];
then [ -h "$HOME/.cache/fabprov" ] || { echo; echo MARKER ready; exec "$fabprov_agent" serve; }; fi;
unset fabprov_agent';
"#;

pub async fn start(
    agent: &AgentBinary,
    dialer: &dyn Dialer,
    has_answered: &AtomicBool,
) -> Result<Session> {
    match attempt(agent, dialer, has_answered, false).await? {
        Ok(session) => Ok(session),
        // The copy may have been damaged behind its stamp, as by a crash.
        Err(_) if !dialer.shares_files() => attempt(agent, dialer, has_answered, true).await?,
        Err(error) => Err(error),
    }
}

/// The inner error is that of an agent that was started, and did not greet.
async fn attempt(
    agent: &AgentBinary,
    dialer: &dyn Dialer,
    has_answered: &AtomicBool,
    recheck: bool,
) -> Result<Result<Session>> {
    let marker = format!("{:032x}", fastrand::u128(..));
    let script = if dialer.shares_files() {
        start_in_place(agent, &marker)?
    } else {
        start_a_copy(agent, &marker, recheck).await?
    };
    let mut pipes = dialer.run(&script, has_answered).await?;
    let stderr = pipes.stderr.clone();
    let explain = |error: Error| {
        dialer.explain(&stderr.text()).unwrap_or_else(|| {
            let error = error.context("cannot start the agent").with_output(stderr.text());
            error.hint("a host needs a POSIX shell, coreutils, gzip and glibc 2.34 or later; `ssh HOST true` must work")
        })
    };
    if let Err(error) = send_if_asked(agent, &mut pipes, &marker, dialer.patience()).await {
        // The two streams end in no fixed order.
        tokio::time::sleep(LAST_WORDS).await;
        return Err(explain(error));
    }
    match Session::open(pipes).await.map_err(explain) {
        Err(error) if !error.is(ErrorKind::Lost) => Err(error),
        greeted => Ok(greeted),
    }
}

fn start_in_place(agent: &AgentBinary, marker: &str) -> Result<String> {
    let path = std::path::absolute(agent.for_this_machine()?).context("finding the agent")?;
    let path = path.to_string_lossy();
    let path = shlex::try_quote(&path).context("quoting the agent's path")?;
    Ok(format!("echo {marker} ready; exec {path} serve"))
}

async fn start_a_copy(agent: &AgentBinary, marker: &str, recheck: bool) -> Result<String> {
    let script: String = SCRIPT.lines().collect();
    let (mut cases, mut shortcuts) = (String::new(), String::new());
    for (arch, build) in &agent.builds {
        let hash = build.hash().await?;
        cases += &format!("{arch}) hash={hash};; ");
        if !recheck {
            let shortcut = SHORTCUT.replace("HASH", &hash).replace("ARCH", arch);
            shortcuts.extend(shortcut.replace("MARKER", marker).lines());
        }
    }
    let recheck = if recheck { "yes" } else { "" };
    Ok(format!(
        "{shortcuts} exec sh -c 'marker={marker}; recheck={recheck}; choose() {{ case $machine in {cases}*) hash=;; esac; }}; {script}'"
    ))
}

/// Returns once the agent is about to run.
async fn send_if_asked(
    agent: &AgentBinary,
    Pipes { output, input, .. }: &mut Pipes,
    marker: &str,
    patience: Duration,
) -> Result<()> {
    let mut answer = within(patience, next_answer(output, marker)).await?;
    // A folder may turn out to be full, and the next is then tried.
    while let Some(build) = answer.strip_prefix("send ").and_then(|arch| agent.builds.get(arch)) {
        let upload = async {
            let packed = build.gzipped().await?;
            input.write_all(format!("{}\n", packed.len()).as_bytes()).await.context("uploading")?;
            input.write_all(packed).await.context("uploading")?;
            input.flush().await.context("uploading")?;
            next_answer(output, marker).await
        };
        answer = within(UPLOAD_TIMEOUT, upload).await?;
    }
    match answer.split_once(' ').unwrap_or((&answer, "")) {
        ("ready", _) => Ok(()),
        ("arch", machine) => Err(agent.lacks(machine)),
        _ => Err(Error::new("there is no folder to run it from").hint(
            "one of ~/.cache, /var/tmp and /dev/shm must be writable, have free space and allow programs to run, and gzip must be installed",
        )),
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late =
        |_| Err(Error::new(format!("no answer within {}", humantime::format_duration(limit))));
    tokio::time::timeout(limit, work).await.unwrap_or_else(late)
}

async fn next_answer(output: &mut (impl AsyncBufRead + Unpin), marker: &str) -> Result<String> {
    let mut output = output.take(MAX_NOISE_BYTES);
    let mut last = String::new();
    loop {
        let mut line = Vec::new();
        if output.read_until(b'\n', &mut line).await.context("reading its answer")? == 0 {
            return Err(Error::new("the login did not run the command").with_output(last));
        }
        last = String::from_utf8_lossy(&line).trim().to_owned();
        if let Some(answer) = last.strip_prefix(marker) {
            return Ok(answer.trim().into());
        }
    }
}
