//! `kubectl exec` as a dialer: a privileged pod on the node, from which the agent enters the node's
//! own file system.
//!
//! A shell here creates the pod, runs the exec, and deletes the pod. It outlives a controller that is
//! killed. If it dies too, the pod ends by itself, and the next run deletes what is left.

use std::process::Stdio;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use fabprov_model::error::{Context, Error, Result};
use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use tokio::process::Command;

use super::{Settings, kubectl};
use crate::transport::{Dialer, Pipes};

pub const LABEL: &str = "app.kubernetes.io/name=fabprov-agent";
pub const RIGHTS: &[&str] = &[
    "list nodes",
    "create pods",
    "get pods",
    "list pods",
    "watch pods",
    "delete pods",
    "create pods --subresource=exec",
];
const USUAL_IMAGE: &str = "docker.io/library/busybox:1.36";
const START_LIMIT: Duration = Duration::from_secs(180);
const NOT_STARTED: &str = "fabprov-no-pod";

/// Its arguments are kubectl's options.
const CARRY: &str = r#"
trap '' PIPE
trap 'kubectl "$@" delete pod "$POD" --wait=false --ignore-not-found >/dev/null 2>&1 </dev/null' EXIT
trap exit TERM HUP
printf %s "$MANIFEST" | kubectl "$@" create --filename=- >/dev/null || { echo "$NOT_STARTED" >&2; exit 1; }
kubectl "$@" wait --for=condition=Ready --timeout="$LIMIT" "pod/$POD" >/dev/null </dev/null || {
  kubectl "$@" get pod "$POD" --output='jsonpath={..waiting.message}{.status.message}{"\n"}' >&2 </dev/null
  echo "$NOT_STARTED" >&2; exit 1
}
kubectl "$@" exec --stdin "$POD" -- sh -c 'echo $$ >/agent.pid; exec nsenter -t 1 -m -- /bin/sh -c "$0"' "$SCRIPT"
"#;

/// The pod's own process. It waits five minutes for an agent, and ends ten seconds after the agent.
const WATCH: &str = r#"trap exit TERM; left=60
while [ $left -gt 0 ]; do
  sleep 5 & wait $!
  if [ -e /agent.pid ] && kill -0 "$(cat /agent.pid)"; then left=2; else left=$((left - 1)); fi
done"#;

pub struct PodExec {
    options: Vec<String>,
    spec: Value,
}

impl PodExec {
    pub fn new(own: &Settings, node: &str) -> Self {
        let secrets = Vec::from_iter(own.image_pull_secret.iter().map(|it| json!({"name": it})));
        // With `nodeName` it also runs on a node that is cordoned.
        let spec = json!({
            "nodeName": node,
            "hostPID": true, "hostNetwork": true, "hostIPC": true,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "tolerations": [{"operator": "Exists"}],
            "imagePullSecrets": secrets,
            "containers": [{
                "name": "agent",
                "image": own.agent_image.as_deref().unwrap_or(USUAL_IMAGE),
                "imagePullPolicy": "IfNotPresent",
                "command": ["sh", "-c", WATCH],
                "securityContext": {"privileged": true},
            }],
        });
        Self { options: kubectl::options(own), spec }
    }
}

impl Dialer for PodExec {
    fn run<'a>(&'a self, script: &'a str, _: &'a AtomicBool) -> BoxFuture<'a, Result<Pipes>> {
        Box::pin(async move {
            let name = format!("fabprov-agent-{:012x}", fastrand::u64(..1 << 48));
            let (key, value) = LABEL.split_once('=').unwrap_or_default();
            let metadata = json!({"name": name, "labels": {key: value}});
            let pod =
                json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": self.spec});
            let mut command = Command::new("/bin/sh");
            command.args(["-c", CARRY, "sh"]).args(&self.options);
            command
                .env("POD", name)
                .env("MANIFEST", pod.to_string())
                .env("NOT_STARTED", NOT_STARTED);
            command.env("LIMIT", format!("{}s", START_LIMIT.as_secs()));
            command.env("SCRIPT", format!("cd; {script}"));
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
            // Out of the reach of Ctrl-C, so that it is still there to delete the pod.
            Ok(Pipes::of_child(&mut command.process_group(0).spawn().context("cannot run sh")?))
        })
    }

    fn patience(&self) -> Duration {
        START_LIMIT + Duration::from_secs(60)
    }

    fn explain(&self, stderr: &str) -> Option<Error> {
        let (printed, _) = stderr.split_once(NOT_STARTED)?;
        Some(Error::new("its pod did not start").with_output(printed).hint(
            "the namespace must allow privileged pods, and the node must be able to pull `agent_image`",
        ))
    }
}
