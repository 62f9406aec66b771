//! Where Slurm's or Kubernetes' commands run: on a login node, or here.

use fabprov_fleet::config::{Inventory, expand_hosts};
use fabprov_fleet::events::Events;
use fabprov_fleet::transport::{Connector, Handle, Local, Operator};
use fabprov_model::error::{Error, Result};
use fabprov_validate::nccl_tests::Scheduler;
use fabprov_validate::{Code, Finding, Subject};

pub struct Access {
    handle: Handle,
    login: Option<String>,
}

impl Access {
    /// Contacts no host, so an error is bad input.
    pub async fn to(scheduler: &Scheduler, inventory: &Inventory) -> Result<Self> {
        let name = match (scheduler, &inventory.hosts[..]) {
            (Scheduler::Slurm(slurm), [only]) => slurm.login.as_deref().or(Some(&only.name)),
            (Scheduler::Slurm(slurm), _) => slurm.login.as_deref(),
            (Scheduler::Kubernetes(_), _) => None,
        };
        let connector =
            Connector::new(Operator::new(Events::default(), super::prompt::ask_operator))?;
        let Some(name) = name else {
            return Ok(Self {
                handle: connector.through("localhost", Local::default()),
                login: None,
            });
        };
        if !expand_hosts(name).is_ok_and(|names| names == [name]) {
            return Err(Error::new(format!(
                "`login` under [slurm] is {name:?}, which is not one host"
            ))
            .hint("give a name or an address; the user and the port go under [ssh]"));
        }
        let listed = inventory.hosts.iter().find(|host| host.name == name);
        let (address, ssh) =
            listed.map_or((name, &inventory.ssh), |host| (&host.address, &host.ssh));
        let route = connector.resolve(address, ssh).await?;
        Ok(Self { handle: connector.over_ssh(name, route), login: Some(name.to_owned()) })
    }

    pub async fn open(&self) -> Result<Handle> {
        self.handle.connect().await?;
        Ok(self.handle.clone())
    }

    pub fn lost(&self, error: &Error) -> Finding {
        let subject = self.login.as_ref().map_or(Subject::Fleet, |name| Subject::host(name));
        let finding = Finding::new(Code::HOST_LOST, subject, error);
        Finding { fix: error.details().hint.clone().unwrap_or(finding.fix), ..finding }
    }
}
