//! A host's layout, once the inventory, its profile and the hosts like it have had their say.

use std::collections::BTreeSet;

use fabprov_host::facts::Facts;
use fabprov_host::facts::ports::{Port, State};
use fabprov_host::facts::rails::{self, Role, Source};

use super::node::LeftOut;

#[derive(Clone, Default)]
pub struct Wiring<'a> {
    /// Each with the numbers of its GPUs.
    pub rails: Vec<(&'a Port, Vec<usize>)>,
    pub left_out: Vec<LeftOut<'a>>,
    /// Ports that the inventory or the profile names, and that the host does not have.
    pub absent: Vec<String>,
    /// The inventory or the profile names the rails.
    pub is_named: bool,
    pub is_guessed: bool,
}

fn find<'a>(facts: &'a Facts, name: &str) -> Option<&'a Port> {
    facts.ports.iter().find(|port| port.is_named(name))
}

/// Names shift when an adapter is missing at boot, and addresses do not.
pub fn identity(port: &Port) -> (&str, u8) {
    (port.pci.as_deref().unwrap_or(&port.device), port.port)
}

impl<'a> Wiring<'a> {
    /// `wanted` is `ports` under `[suites.rdma]`.
    pub fn of(facts: &'a Facts, wanted: &[String]) -> Self {
        let mut wiring = Self { is_guessed: facts.layout.source.is_none(), ..Self::default() };
        for placement in &facts.layout.ports {
            let Some(port) = find(facts, &placement.port) else { continue };
            match &placement.reason {
                None => wiring.rails.push((port, placement.gpus.clone())),
                Some(reason) => wiring.leave_out(port, placement.role, reason),
            }
        }
        if matches!(facts.hcas_source, Some(Source::Inventory | Source::Profile)) {
            wiring = wiring.by_hcas(facts);
        }
        if !wanted.is_empty() {
            wiring = wiring.by_ports(facts, wanted);
        }
        wiring
    }

    fn leave_out(&mut self, port: &'a Port, role: Role, reason: &str) {
        self.left_out.push(LeftOut { port, role, reason: reason.into(), may_carry_jobs: false });
    }

    pub fn gpus_of(&self, port: &Port) -> Option<&Vec<usize>> {
        self.rails.iter().find(|(own, _)| identity(own) == identity(port)).map(|(_, gpus)| gpus)
    }

    /// `hcas` names one port for each GPU. The other port of that card serves the same GPU, if the
    /// host itself takes it for a rail.
    fn by_hcas(self, facts: &'a Facts) -> Self {
        let mut named = Self::named(facts, &facts.hcas);
        for (port, gpus) in &mut named.rails {
            let is_its = |gpu: &usize| facts.hcas.get(*gpu).is_some_and(|name| port.is_named(name));
            *gpus = (0..facts.gpus.len()).filter(is_its).collect();
        }
        for port in Vec::from_iter(facts.ports.iter().filter(|port| named.gpus_of(port).is_none()))
        {
            let is_on_card =
                |(rail, _): &&(&Port, _)| port.card().is_some() && rail.card() == port.card();
            match named.rails.iter().find(is_on_card).cloned() {
                Some((_, gpus)) if self.gpus_of(port).is_some() => named.rails.push((port, gpus)),
                sibling => named.left_out.push(LeftOut {
                    may_carry_jobs: sibling.is_some() && port.state == State::Active,
                    ..self.as_left_out(port, "`hcas` does not name it")
                }),
            }
        }
        named
    }

    fn by_ports(self, facts: &'a Facts, wanted: &[String]) -> Self {
        let mut named = Self::named(facts, wanted);
        let ports: Vec<_> = named.rails.iter().map(|(port, _)| *port).collect();
        let guesses = rails::by_numa_node(&ports, &facts.gpus);
        for ((port, gpus), guess) in named.rails.iter_mut().zip(guesses) {
            let known = self.gpus_of(port).filter(|_| !self.is_guessed);
            named.is_guessed |= known.is_none();
            *gpus = known.cloned().unwrap_or(guess);
        }
        for port in facts.ports.iter().filter(|port| !ports.contains(port)) {
            named
                .left_out
                .push(self.as_left_out(port, "`ports` under [suites.rdma] does not name it"));
        }
        named
    }

    fn named(facts: &'a Facts, names: &[String]) -> Self {
        let (mut wiring, mut seen) = (Self { is_named: true, ..Self::default() }, BTreeSet::new());
        for name in names.iter().filter(|name| seen.insert(*name)) {
            match find(facts, name) {
                Some(port) if wiring.gpus_of(port).is_some() => {}
                Some(port) => wiring.rails.push((port, Vec::new())),
                None => wiring.absent.push(name.clone()),
            }
        }
        wiring
    }

    fn as_left_out(&self, port: &'a Port, reason: &str) -> LeftOut<'a> {
        let known = self.left_out.iter().find(|it| it.port == port);
        let role = known.map_or(Role::Unused, |it| it.role);
        LeftOut { port, role, reason: reason.into(), may_carry_jobs: false }
    }

    /// The roles that these parts have on a whole host of the same build.
    pub fn copied_to<'b>(&self, whole: &Facts, facts: &'b Facts) -> Wiring<'b> {
        let own = |port: &Port| facts.ports.iter().find(|it| identity(it) == identity(port));
        let number = |gpu: &usize| {
            let pci = &whole.gpus.get(*gpu)?.pci;
            facts.gpus.iter().position(|it| it.pci == *pci)
        };
        let rails = self.rails.iter().filter_map(|(port, gpus)| {
            Some((own(port)?, gpus.iter().filter_map(number).collect()))
        });
        let mut wiring =
            Wiring { rails: rails.collect(), is_guessed: self.is_guessed, ..Wiring::default() };
        for it in &self.left_out {
            if let Some(port) = own(it.port) {
                wiring.leave_out(port, it.role, &it.reason);
            }
        }
        wiring
    }
}
