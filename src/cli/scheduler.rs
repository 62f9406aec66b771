//! Where Slurm's or Kubernetes' commands run: on a login node, or here.

use fabprov_fleet::config::{Inventory, expand_hosts};
use fabprov_fleet::transport::{AgentBinary, Connector, Route, Session};
use fabprov_model::error::{Error, Result};
use fabprov_validate::nccl_tests::Scheduler;
use fabprov_validate::{Code, Finding, Subject};

pub struct Access {
    agent: AgentBinary,
    login: Option<(String, Connector, Route)>,
}

impl Access {
    /// Contacts no host, so an error is bad input.
    pub async fn to(scheduler: &Scheduler, inventory: &Inventory) -> Result<Self> {
        let name = match (scheduler, &inventory.hosts[..]) {
            (Scheduler::Slurm(slurm), [only]) => slurm.login.as_deref().or(Some(&only.name)),
            (Scheduler::Slurm(slurm), _) => slurm.login.as_deref(),
            (Scheduler::Kubernetes(_), _) => None,
        };
        let agent = AgentBinary::load()?;
        let Some(name) = name else { return Ok(Self { agent, login: None }) };
        if !expand_hosts(name).is_ok_and(|names| names == [name]) {
            return Err(Error::new(format!(
                "`login` under [slurm] is {name:?}, which is not one host"
            ))
            .hint("give a name or an address; the user and the port go under [ssh]"));
        }
        let listed = inventory.hosts.iter().find(|host| host.name == name);
        let (address, ssh) =
            listed.map_or((name, &inventory.ssh), |host| (&host.address, &host.ssh));
        let connector = Connector::new(AgentBinary::load()?).asking(super::prompt::ask_operator);
        let route = connector.resolve(address, ssh).await?;
        Ok(Self { agent, login: Some((name.to_owned(), connector, route)) })
    }

    pub async fn open(&self) -> Result<Session> {
        match &self.login {
            Some((_, connector, route)) => Ok(connector.connect(route).await?),
            None => Session::local(&self.agent).await,
        }
    }

    pub fn lost(&self, error: &Error) -> Finding {
        let subject = self.login.as_ref().map_or(Subject::Fleet, |(name, ..)| Subject::host(name));
        let finding = Finding::new(Code::HOST_LOST, subject, error);
        Finding { fix: error.details().hint.clone().unwrap_or(finding.fix), ..finding }
    }
}
