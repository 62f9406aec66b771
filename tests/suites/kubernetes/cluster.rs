//! A real etcd, kube-apiserver and kube-scheduler on loopback. The operator and the kubelets are a stand-in.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const TOKEN: &str = "only-for-this-test";

pub struct Cluster {
    processes: Vec<Child>,
    folder: TempDir,
    path: String,
    server: String,
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(180), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(300));
    }
}

impl Cluster {
    /// `None` means that the test should skip.
    pub fn start() -> Option<Self> {
        let path = format!("{ROOT}/target/kubernetes/bin:{}", std::env::var("PATH").unwrap());
        let installed = |program: &str| {
            std::env::split_paths(&path).any(|folder| folder.join(program).exists())
        };
        let needed = [
            "etcd",
            "kube-apiserver",
            "kube-scheduler",
            "kubectl",
            "python3",
            "ssh-keygen",
            "setpriv",
        ];
        if let Some(program) = needed.into_iter().find(|program| !installed(program)) {
            let is_required = std::env::var("FABPROV_KUBERNETES").as_deref() == Ok("required");
            assert!(!is_required, "FABPROV_KUBERNETES=required, but {program} is not installed");
            // Unlike eprintln!, this is not captured by the test runner.
            let _ = writeln!(std::io::stderr(), "skipped: {program} is not installed");
            return None;
        }
        let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [store, peers, api] = listeners.map(|listener| listener.local_addr().unwrap());
        let (folder, server) = (tempfile::tempdir().unwrap(), format!("https://{api}"));
        let mut cluster = Self { processes: Vec::new(), folder, path, server };
        fs::write(cluster.file("tokens"), format!("{TOKEN},admin,1,system:masters\nuser,user,2\n"))
            .unwrap();
        let context = |user| json!({"name": user, "context": {"cluster": "test", "user": user}});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "admin",
            "clusters": [{"name": "test", "cluster": {"server": cluster.server, "certificate-authority": "certs/apiserver.crt"}}],
            "users": [{"name": "admin", "user": {"token": TOKEN}}, {"name": "user", "user": {"token": "user"}}],
            "contexts": [context("admin"), context("user")],
        });
        fs::write(cluster.file("kubeconfig"), config.to_string()).unwrap();
        let key = cluster
            .command("ssh-keygen")
            .args(["-qt", "ecdsa", "-m", "PEM", "-N", "", "-f", "key"])
            .status();
        assert!(key.unwrap().success());

        cluster.serve(&format!(
            "etcd --listen-client-urls=http://{store} --advertise-client-urls=http://{store} \
             --listen-peer-urls=http://{peers} --initial-advertise-peer-urls=http://{peers} \
             --initial-cluster=default=http://{peers}"
        ));
        cluster.serve(&format!(
            "kube-apiserver --etcd-servers=http://{store} --bind-address=127.0.0.1 --secure-port={} \
             --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir=certs \
             --token-auth-file=tokens --authorization-mode=RBAC --service-account-issuer=test \
             --service-account-key-file=key --service-account-signing-key-file=key \
             --disable-admission-plugins=ServiceAccount,TaintNodesByCondition \
             --kubelet-preferred-address-types=InternalIP",
            api.port()
        ));
        wait_until("the API server is ready", || {
            cluster.try_kubectl("get --raw /readyz", "").status.success()
        });
        cluster
            .serve("kube-scheduler --kubeconfig=kubeconfig --secure-port=0 --leader-elect=false");
        Some(cluster)
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env_clear().env("PATH", &self.path).env("HOME", self.folder.path());
        command
            .env("KUBECONFIG", self.file("kubeconfig"))
            .current_dir(&self.folder)
            .stdin(Stdio::null());
        command
    }

    /// It ends with the test, even if that is killed.
    fn daemon(&self) -> Command {
        let mut command = self.command("setpriv");
        command.args(["--pdeathsig", "KILL"]);
        command
    }

    fn serve(&mut self, line: &str) {
        let log = File::options().create(true).append(true).open(self.file("log")).unwrap();
        let child = self.daemon().args(line.split(' ')).stdout(Stdio::null()).stderr(log).spawn();
        self.processes.push(child.unwrap());
    }

    /// Gives the port of its kubelet.
    pub fn start_stand_in(&mut self) -> u16 {
        let script = format!("{ROOT}/tests/stand-ins/nccl-tests/operator_and_kubelet.py");
        let arguments = ["python3", "-B", &script, &self.server, TOKEN, "certs"];
        let mut child = self.daemon().args(arguments).stdout(Stdio::piped()).spawn().unwrap();
        let port = BufReader::new(child.stdout.take().unwrap()).lines().next();
        self.processes.push(child);
        port.unwrap().unwrap().parse().unwrap()
    }

    fn try_kubectl(&self, line: &str, input: &str) -> Output {
        fs::write(self.file("input"), input).unwrap();
        let input = File::open(self.file("input")).unwrap();
        self.command("kubectl").args(line.split(' ')).stdin(input).output().unwrap()
    }

    #[track_caller]
    pub fn kubectl(&self, line: &str) -> String {
        self.feed(line, "")
    }

    #[track_caller]
    pub fn feed(&self, line: &str, input: &str) -> String {
        let output = self.try_kubectl(line, input);
        assert!(
            output.status.success(),
            "kubectl {line}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    /// A resource with no schema. Its pod templates are checked when pods are made of them.
    pub fn define(&self, kind: &str, group: &str, version: &str) {
        let plural = kind.to_lowercase() + "s";
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let definition = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                     "versions": [{"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}]},
        });
        self.feed("create -f -", &definition.to_string());
        wait_until("it is served", || self.kubectl("api-versions").contains(group));
    }

    /// `fabprov validate --json`, with that inventory.
    pub fn fabprov(&self, inventory: &str, options: &[&str]) -> Child {
        fs::write(self.file("inventory.toml"), inventory).unwrap();
        let mut command = self.command(env!("CARGO_BIN_EXE_fabprov"));
        command.args(["validate", "--json"]).args(options);
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }
}

pub fn node(name: &str, gpus: usize, devices: usize, kubelet: u16) -> Value {
    let resources = json!({"cpu": 100, "memory": "1Ti", "pods": 100, "nvidia.com/gpu": gpus, "nvidia.com/hostdev": devices});
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": name, "labels": {
            "kubernetes.io/hostname": name, "kubernetes.io/arch": "amd64", "crusoe.ai/nodepool.name": "pool",
            "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}},
        "spec": {"taints": [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]},
        "status": {"capacity": resources, "allocatable": resources, "conditions": [{"type": "Ready", "status": "True"}],
                   "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                   "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet}}},
    })
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for process in self.processes.iter_mut().rev() {
            let _ = process.kill().and_then(|()| process.wait());
        }
        if std::thread::panicking() {
            let log = fs::read_to_string(self.file("log")).unwrap_or_default();
            log.lines().rev().take(5).for_each(|line| eprintln!("control plane: {line}"));
        }
    }
}
