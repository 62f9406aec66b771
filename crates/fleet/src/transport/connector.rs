//! Makes the handles of one command's hosts, and holds what their logins share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fabprov_model::error::{Error, ErrorKind, Result};
use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::agent_binary::AgentBinary;
use super::dialer::Dialer;
use super::handle::{Connect, Handle};
use super::openssh::OpenSsh;
use super::operator::Operator;
use super::route::Route;
use super::session::Session;
use super::ssh_config::SshConfig;
use super::{bootstrap, ssh};
use crate::config::{SshClient, SshSettings};
use crate::events::Events;

/// A thousand at once would share the CPU so thinly that all of them time out.
const LOGINS_AT_ONCE: usize = 64;
/// A host that has not answered by then gives up its turn, so that dead hosts hold up no others.
const SILENT_TURN: Duration = Duration::from_secs(2);
/// One that has answered keeps it. Where the hosts are slow because they share a machine, a
/// bastion or a link, letting more in would only make all of them time out.
const LONGEST_TURN: Duration = Duration::from_secs(30);

/// Nothing here contacts a host, so an error is bad input.
pub struct Connector {
    agent: Arc<AgentBinary>,
    operator: Arc<Operator>,
    builtin: Arc<ssh::Client>,
    ssh_config: SshConfig,
    logins: Arc<Semaphore>,
}

impl Connector {
    pub fn new(operator: Operator) -> Result<Self> {
        let operator = Arc::new(operator);
        Ok(Self {
            agent: Arc::new(AgentBinary::load()?),
            builtin: Arc::new(ssh::Client::new(operator.clone())),
            operator,
            ssh_config: SshConfig::default(),
            logins: Arc::new(Semaphore::new(LOGINS_AT_ONCE)),
        })
    }

    pub fn events(&self) -> Events {
        self.operator.events.clone()
    }

    pub async fn resolve(&self, address: &str, settings: &SshSettings) -> Result<Route> {
        Ok(Route::new(address, settings, &self.ssh_config.of(address, settings).await?))
    }

    pub fn ssh_dialer(&self, route: Route) -> Arc<dyn Dialer> {
        match route.settings.client.unwrap_or_default() {
            SshClient::Builtin => Arc::new(ssh::Builtin { client: self.builtin.clone(), route }),
            SshClient::Openssh => Arc::new(OpenSsh { route, operator: self.operator.clone() }),
        }
    }

    pub fn over_ssh(&self, name: &str, route: Route) -> Handle {
        self.through_any(name, self.ssh_dialer(route))
    }

    pub fn through(&self, name: &str, dialer: impl Dialer + 'static) -> Handle {
        self.through_any(name, Arc::new(dialer))
    }

    pub fn through_any(&self, name: &str, dialer: Arc<dyn Dialer>) -> Handle {
        let login = Login { dialer, agent: self.agent.clone(), turns: self.logins.clone() };
        Handle::new(name, login, self.operator.clone())
    }

    /// For a node on which its scheduler would start nothing.
    pub fn to_nowhere(&self, name: &str, why: &str) -> Handle {
        let error = Error::new(why).of_kind(ErrorKind::Unavailable);
        Handle::new(name, Nowhere(error), self.operator.clone())
    }
}

struct Nowhere(Error);

impl Connect for Nowhere {
    fn connect(&self) -> BoxFuture<'_, Result<Session>> {
        Box::pin(async { Err(self.0.clone()) })
    }
}

struct Login {
    dialer: Arc<dyn Dialer>,
    agent: Arc<AgentBinary>,
    turns: Arc<Semaphore>,
}

impl Connect for Login {
    fn connect(&self) -> BoxFuture<'_, Result<Session>> {
        Box::pin(async {
            let turn = self.turns.acquire().await;
            let has_answered = AtomicBool::new(false);
            let mut starting =
                std::pin::pin!(bootstrap::start(&self.agent, &*self.dialer, &has_answered));
            let mut result = timeout(SILENT_TURN, &mut starting).await;
            if result.is_err() && has_answered.load(Ordering::Relaxed) {
                result = timeout(LONGEST_TURN, &mut starting).await;
            }
            drop(turn);
            match result {
                Ok(result) => result,
                Err(_) => starting.await,
            }
        })
    }
}
