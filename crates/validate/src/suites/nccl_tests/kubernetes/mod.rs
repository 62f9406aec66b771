//! Kubernetes, through the user's kubectl and the MPI Operator.

mod job;
mod manifest;
mod nodes;

use fabprov_fleet::events::Events;
use fabprov_fleet::schedulers::kubernetes::objects::{List, Node};
use fabprov_fleet::schedulers::kubernetes::{Kubectl, Settings, of_interest};
use fabprov_fleet::transport::Handle;
use fabprov_model::error::Error;
use manifest::Blueprint;

use super::campaign;
use super::job::Expected;
use super::launcher::scheduler_error;
use super::nodes::choose;
use super::readings::Readings;
use super::settings::Setup;
use super::test::expected_gpus;
use crate::results::{Code, Finding, Severity, Subject};
use fabprov_fleet::schedulers::Nodes;

const MPI_JOB_API: &str = "kubeflow.org/v2beta1";
const COMPUTE_DOMAIN_API: &str = "resource.nvidia.com/v1beta1";
/// For `--render`. A job that is submitted gets a suffix of its own.
const NAME: &str = "fabprov-nccl";

pub struct Kubernetes<'a> {
    settings: Setup<'a>,
    kubectl: Kubectl,
    events: &'a Events,
    blueprint: Blueprint<'a>,
    /// The APIs that the cluster serves.
    apis: String,
    keep: bool,
}

pub fn render_unaided(own: &Settings, settings: Setup, nodes: &Nodes) -> String {
    let gpus = expected_gpus(settings, None, None);
    Blueprint::new(own, settings.suite, settings.profiles.named.as_ref(), gpus).render(NAME, nodes)
}

impl<'a> Kubernetes<'a> {
    /// Checks what the nodes can allocate, and chooses among them.
    pub async fn survey(
        own: &'a Settings,
        settings: Setup<'a>,
        handle: &'a Handle,
        events: &'a Events,
        found: &mut Readings,
    ) -> Option<(Self, Nodes)> {
        let kubectl = Kubectl::new(own, handle);
        let unreachable = |error: Error| {
            scheduler_error(error.hint("check `context` and `kubeconfig` under [kubernetes]"))
        };
        let apis = kubectl
            .run(&["api-versions"])
            .await
            .map_err(|error| found.add(unreachable(error)))
            .ok()?;
        let listed = match kubectl.get::<List<Node>>(&["nodes"]).await {
            Ok(list) => Some(of_interest(list.items, own, &mut found.survey.without_gpus)),
            // A user may be allowed to run jobs and not to list nodes.
            Err(error) if own.nodes.is_some() && settings.profiles.named.is_some() => {
                let finding = scheduler_error(error.context("the nodes were not checked"));
                found.add(Finding { severity: Severity::Warning, ..finding });
                None
            }
            Err(error) => {
                found.add(scheduler_error(
                    error.hint("with `profile` and `nodes` set, the nodes need not be listed"),
                ));
                return None;
            }
        };
        if let Some(mixed) = listed.as_deref().and_then(nodes::mixed_models) {
            found.add(mixed);
            return None;
        }
        let seen = || listed.iter().flatten();
        let detected = seen().find_map(|node| nodes::profile(node, &settings.profiles.catalog));
        let gpus = expected_gpus(settings, detected, seen().map(Node::gpus).max());
        let profile = settings.profiles.named.as_ref().or(detected);
        let mut blueprint = Blueprint::new(own, settings.suite, profile, gpus);
        blueprint.architecture = seen().find_map(Node::architecture).or(blueprint.architecture);
        let kubernetes = Self { settings, kubectl, events, blueprint, apis, keep: false };
        let nodes = match &listed {
            Some(listed) => {
                let candidates = listed
                    .iter()
                    .map(|node| nodes::candidate(node, &kubernetes.blueprint))
                    .collect();
                choose(own.nodes.as_ref(), candidates, &mut found.survey)
            }
            None => own.nodes.clone(),
        };
        found.survey.problems.extend(kubernetes.missing_apis());
        Some((kubernetes, nodes?))
    }

    fn missing_apis(&self) -> Vec<Finding> {
        let domain = self
            .blueprint
            .compute_domain()
            .then_some((COMPUTE_DOMAIN_API, Code::NO_COMPUTE_DOMAIN));
        let needed = [(MPI_JOB_API, Code::NO_MPI_OPERATOR)].into_iter().chain(domain);
        let missing = needed.filter(|(api, _)| !self.apis.lines().any(|served| served == *api));
        missing
            .map(|(api, code)| {
                Finding::new(code, Subject::Fleet, format!("the cluster does not serve {api}"))
            })
            .collect()
    }

    pub fn keeping(self, keep: bool) -> Self {
        Self { keep, ..self }
    }

    pub fn render(&self, nodes: &Nodes) -> String {
        self.blueprint.render(NAME, nodes)
    }

    pub async fn measure(&self, nodes: &Nodes, found: &mut Readings) {
        let (settings, gpus) = (self.settings, self.blueprint.test.gpus);
        if self.missing_apis().is_empty() {
            campaign::run(
                self,
                Expected { setup: settings, profile: self.blueprint.profile, gpus },
                nodes,
                found,
            )
            .await;
        }
    }
}
