//! Starts the agent on a host, uploading it only if the host has no copy with the right hash.

use std::sync::Arc;
use std::time::Duration;

use fabprov_model::error::{Context, Error, Result};
use fabprov_protocol::Client;
use parking_lot::Mutex;
use russh::{ChannelMsg, ChannelReadHalf};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio_util::io::StreamReader;

use super::connector::Connection;
use super::{AgentBinary, Session};

const UPLOAD_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_NOISE_BYTES: u64 = 1 << 20;
const KEPT_STDERR_BYTES: usize = 4096;

/// It goes through any login shell as one quoted word, so it holds no `'`, `!` or backslash.
/// Its answers begin with a random marker, because start-up files may print anything first.
const SCRIPT: &str = r#"
say() { echo; echo "$marker $*"; };
is_agent() { case $(sha256sum <"$1") in $hash*) ;; *) false;; esac; };
machine=$(uname -m); choose; [ -n "$hash" ] || { say arch "$machine"; exit; };
uid=$(id -u); set -- "$HOME/.cache/fabprov" /var/tmp/fabprov-$uid /dev/shm/fabprov-$uid;
is_own() { [ -O "$folder" ] || return; if [ -h "$folder" ]; then false; fi; };
for folder; do
  agent=$folder/agent-$hash;
  is_own && [ -x "$agent" ] && is_agent "$agent" && { say ready; exec "$agent" serve; };
done;
for folder; do
  [ -d "$folder" ] || (umask 077; mkdir -p "$folder") 2>/dev/null;
  is_own || continue;
  agent=$folder/agent-$hash; new=$agent.$marker;
  chmod 700 "$folder" && true >"$new" && chmod 700 "$new" && [ -x "$new" ] || { rm -f "$new"; continue; };
  find "$folder" -name "agent-*" -mtime +30 -delete;
  say send "$machine"; read -r size; head -c "$size" | { gzip -dc >"$new"; cat >/dev/null; };
  is_agent "$new" && mv -f "$new" "$agent" || { rm -f "$new"; continue; };
  say ready; exec "$agent" serve;
done;
say nowhere
"#;

impl AgentBinary {
    pub(super) async fn start(
        &self,
        connection: Connection,
        patience: Duration,
    ) -> Result<Session> {
        let stderr = Arc::new(Mutex::new(Vec::new()));
        let starting = async {
            let client = self.launch(&connection, stderr.clone(), patience).await?;
            within(patience * 4, Session::open(client, Some(connection))).await
        };
        starting.await.map_err(|error| {
            let error = error.context("cannot start the agent").with_output(String::from_utf8_lossy(&stderr.lock()));
            error.hint("a host needs a POSIX shell, coreutils, gzip and glibc 2.34 or later; `ssh HOST true` must work")
        })
    }

    async fn launch(
        &self,
        connection: &Connection,
        stderr: Arc<Mutex<Vec<u8>>>,
        patience: Duration,
    ) -> Result<Client> {
        let marker = format!("{:032x}", fastrand::u128(..));
        let script: String = SCRIPT.lines().collect();
        let cases: String = self
            .builds
            .iter()
            .map(|(arch, build)| format!("{arch}) hash={};; ", build.hash))
            .collect();
        let command = format!(
            "exec sh -c 'marker={marker}; choose() {{ case $machine in {cases}*) hash=;; esac; }}; {script}'"
        );
        let open = async {
            connection.handle.channel_open_session().await.context("opening an SSH channel")
        };
        let (output, input) = within(patience * 4, open).await?.split();
        input.exec(false, command).await.context("sending the command")?;
        let (mut output, mut input) =
            (standard_output(output, stderr), Box::pin(input.make_writer()));
        // A login can be slow, while a host is still starting, without being dead.
        let mut answer = within(patience * 4, next_answer(&mut output, &marker)).await?;
        // A folder may turn out to be full, and the next is then tried.
        while let Some(build) = answer.strip_prefix("send ").and_then(|arch| self.builds.get(arch))
        {
            let upload = async {
                let packed = build.gzipped().await?;
                input
                    .write_all(format!("{}\n", packed.len()).as_bytes())
                    .await
                    .context("uploading")?;
                input.write_all(packed).await.context("uploading")?;
                input.flush().await.context("uploading")?;
                next_answer(&mut output, &marker).await
            };
            answer = within(UPLOAD_TIMEOUT, upload).await?;
        }
        match answer.split_once(' ').unwrap_or((&answer, "")) {
            ("ready", _) => Ok(Client::new(output, input)),
            ("arch", machine) => Err(self.lacks(machine)),
            _ => Err(Error::new("there is no folder to run it from").hint(
                "one of ~/.cache, /var/tmp and /dev/shm must be writable, have free space and allow programs to run, and gzip must be installed",
            )),
        }
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late =
        |_| Err(Error::new(format!("no answer within {}", humantime::format_duration(limit))));
    tokio::time::timeout(limit, work).await.unwrap_or_else(late)
}

fn standard_output(
    channel: ChannelReadHalf,
    stderr: Arc<Mutex<Vec<u8>>>,
) -> impl AsyncBufRead + Unpin + Send + 'static {
    let chunks =
        futures_util::stream::unfold((channel, stderr), |(mut channel, stderr)| async move {
            loop {
                match channel.wait().await? {
                    ChannelMsg::Data { data } => {
                        return Some((std::io::Result::Ok(data), (channel, stderr)));
                    }
                    ChannelMsg::ExtendedData { data, .. } => {
                        let mut kept = stderr.lock();
                        kept.extend_from_slice(&data);
                        let excess = kept.len().saturating_sub(KEPT_STDERR_BYTES);
                        kept.drain(..excess);
                    }
                    ChannelMsg::Eof | ChannelMsg::Close => return None,
                    _ => {}
                }
            }
        });
    StreamReader::new(Box::pin(futures_util::StreamExt::fuse(chunks)))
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
