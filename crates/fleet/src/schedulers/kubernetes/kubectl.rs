//! Runs kubectl against the inventory's cluster and namespace.

use fabprov_model::error::{Context, Error, Result};
use futures_util::future::try_join_all;
use serde::de::DeserializeOwned;

use super::Settings;
use crate::schedulers::Shell;
use crate::transport::Handle;

/// Prints yes or no, and fails only if it could not ask.
const CAN_I: &str = r#"answer=$("$@"); echo "$answer"; [ -n "$answer" ]"#;

pub struct Kubectl {
    pub shell: Shell,
    options: Vec<String>,
}

/// Those that choose the cluster and the namespace.
pub fn options(own: &Settings) -> Vec<String> {
    let options = [
        own.kubeconfig.as_ref().map(|path| format!("--kubeconfig={}", path.display())),
        own.context.as_deref().map(|context| format!("--context={context}")),
        own.namespace.as_deref().map(|namespace| format!("--namespace={namespace}")),
    ];
    options.into_iter().flatten().collect()
}

impl Kubectl {
    pub fn new(own: &Settings, handle: &Handle) -> Self {
        let shell = Shell::new(handle, "install kubectl, and put it on the PATH");
        Self { shell, options: options(own) }
    }

    pub fn argv<'b>(&'b self, arguments: &[&'b str]) -> Vec<&'b str> {
        let options = self.options.iter().map(String::as_str);
        ["kubectl"].into_iter().chain(options).chain(arguments.iter().copied()).collect()
    }

    pub async fn run(&self, arguments: &[&str]) -> Result<String> {
        self.shell.read(&self.argv(arguments)).await
    }

    pub async fn get<T: DeserializeOwned>(&self, what: &[&str]) -> Result<T> {
        let json = self.run(&[&["get", "--output=json"], what].concat()).await?;
        serde_json::from_str(&json).with_context(|| format!("cannot read kubectl's {}", what[0]))
    }

    /// Each right is the arguments of `kubectl auth can-i`. The error names all that are missing.
    pub async fn require(&self, rights: &[&str]) -> Result<()> {
        let ask = async |right: &&str| {
            let question: Vec<_> = ["auth", "can-i"].into_iter().chain(right.split(' ')).collect();
            let argv = [&["sh", "-c", CAN_I, "kubectl"][..], &self.argv(&question)].concat();
            self.shell.read(&argv).await
        };
        let answers = try_join_all(rights.iter().map(ask)).await.map_err(|error| {
            error.hint("check that kubectl is on the PATH, and `context` and `kubeconfig` under [kubernetes]")
        })?;
        let refused = rights.iter().zip(answers).filter(|(_, answer)| !answer.starts_with("yes"));
        let missing: Vec<_> =
            refused.map(|(right, _)| right.replace(" --subresource=", "/")).collect();
        if missing.is_empty() {
            return Ok(());
        }
        Err(Error::new(format!("this Kubernetes user may not: {}", missing.join(", ")))
            .hint("ask the cluster's administrator for a role with these rights"))
    }
}
