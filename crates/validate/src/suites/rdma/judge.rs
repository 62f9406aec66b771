//! Chooses each round from the ones before it, and closes every port's checks.

use std::collections::{BTreeMap, BTreeSet};

use fabprov_model::bench::FailureKind;
use fabprov_model::bench::rdma::{Changes, CounterChange, Memory};

use super::explain::Evidence;
use super::members::{BANDWIDTH, COUNTERS, GPU_MEMORY, Member, WITH_TRAFFIC};
use super::readings::PathReadings;
use super::score::{self, Tested};
use super::settings::Settings;
use super::stragglers;
use crate::locate::{Fault, Locator, Pair};
use crate::results::{Assessment, Code, Finding, Gap, Measurement, Sheet, Subject};
use crate::symptoms::counters::{is_link_error, judge_counter};

pub const ALL_PAIRS: &str = "all-pairs";

/// What all rounds have shown of one port.
#[derive(Clone, Default)]
struct Seen {
    /// Why it could not be opened, or stopped working.
    unusable: Vec<Finding>,
    /// Why it cannot reach its GPU's memory.
    no_gpu_direct: Vec<Finding>,
    has_gpu_direct: bool,
    /// Whether its link's counters were there. `None` if they were never asked for.
    has_counters: Option<bool>,
    rises: BTreeMap<String, Option<u64>>,
    /// Its trials that crossed its link, each with whether it was from GPU memory.
    trials: Vec<(usize, bool)>,
}

pub struct Judge<'a> {
    members: &'a [Member<'a>],
    settings: &'a Settings,
    locator: Locator,
    seen: Vec<Seen>,
    tested: Vec<Tested>,
    wrong_data: Vec<(Pair, Finding)>,
    measurements: Vec<Measurement>,
    has_retried_gpu_memory: bool,
}

impl<'a> Judge<'a> {
    pub fn new(members: &'a [Member<'a>], settings: &'a Settings) -> Self {
        let seats = members.iter().map(|member| member.seat).collect();
        let mut locator = Locator::new(seats, settings.tolerance.0, settings.all_pairs);
        let is_trusted = |it: &&Member| it.subject.host_name() == settings.against.as_deref();
        members.iter().find(is_trusted).inspect(|member| locator.trust(member.seat.host));
        Self {
            members,
            settings,
            locator,
            seen: vec![Seen::default(); members.len()],
            tested: Vec::new(),
            wrong_data: Vec::new(),
            measurements: Vec::new(),
            has_retried_gpu_memory: false,
        }
    }

    /// Empty at the end.
    pub fn next_round(&mut self) -> Vec<Pair> {
        let pairs = self.locator.next_round();
        if pairs.is_empty() && !std::mem::replace(&mut self.has_retried_gpu_memory, true) {
            return self.pairs_for_gpu_memory();
        }
        pairs
    }

    /// A port whose peer had no GPUDirect has sent only from host memory. It meets one that has.
    fn pairs_for_gpu_memory(&self) -> Vec<Pair> {
        let is_able = |port: &usize| {
            let seen = &self.seen[*port];
            seen.has_gpu_direct && seen.unusable.is_empty() && self.locator.proven(*port)
        };
        let mut free: BTreeSet<_> = (0..self.members.len()).filter(is_able).collect();
        let is_untried =
            |port: &usize| self.seen[*port].trials.iter().all(|(_, from_gpu)| !from_gpu);
        let mut pairs = Vec::new();
        for port in Vec::from_iter(free.iter().copied().filter(is_untried)) {
            let is_on_rail =
                |peer: &usize| self.members[*peer].seat.rail == self.members[port].seat.rail;
            if free.remove(&port)
                && let Some(peer) = free.iter().copied().find(is_on_rail)
            {
                free.remove(&peer);
                pairs.push((port, peer));
            }
        }
        pairs
    }

    pub fn record(&mut self, path: &PathReadings) {
        let ports = [path.ends.0, path.ends.1];
        if ports.iter().any(|port| *port >= self.members.len()) {
            return;
        }
        for (side, port) in ports.into_iter().enumerate() {
            let (subject, seen) = (self.members[port].subject.clone(), &mut self.seen[port]);
            if let Some(failure) = &path.unusable[side] {
                self.locator.withdraw(port);
                seen.unusable.push(Finding::of_failure(subject.clone(), "RDMA", failure));
            }
            match &path.gpu_memory[side] {
                Some(Err(failure)) if failure.kind == FailureKind::Unsupported => {
                    seen.no_gpu_direct.push(Finding::new(
                        Code::RDMA_NO_GPU_DIRECT,
                        subject,
                        &failure.error,
                    ));
                }
                Some(Err(failure)) => {
                    seen.no_gpu_direct.push(Finding::of_failure(
                        subject,
                        "RDMA from GPU memory",
                        failure,
                    ));
                }
                Some(Ok(_)) => seen.has_gpu_direct = true,
                None => {}
            }
        }
        let measurements = score::measurements(self.members, self.settings, path);
        for (write, measurement) in path.writes.iter().zip(&measurements) {
            let wrong =
                Finding::of_faults(&measurement.subject, &measurement.label(), write.faults);
            self.wrong_data.extend(wrong.map(|finding| (path.ends, finding)));
        }
        if path.unusable != [None, None] || path.is_cut_short {
            return;
        }

        let tested = score::score(self.settings, path, &measurements);
        let from_gpu = path.writes.iter().any(|write| write.memory == Memory::Gpu);
        for (port, changes) in ports.into_iter().zip(&path.counters) {
            let seen = &mut self.seen[port];
            changes.iter().for_each(|changes| seen.count(changes, tested.trial.score >= 1.0));
            if ports[0] != ports[1] {
                seen.trials.push((self.tested.len(), from_gpu));
            }
        }
        self.locator.record(tested.trial);
        self.tested.push(tested);
        self.measurements.extend(measurements);
    }

    /// Whether that trial met its floor.
    fn is_good(&self, trial: usize) -> bool {
        self.locator.passed(trial) && self.tested[trial].trial.score >= 1.0
    }

    /// The pairs of ports that met their floor together, and that still work.
    pub fn good_pairs(&self) -> BTreeSet<Pair> {
        let good = (0..self.tested.len())
            .filter(|trial| self.is_good(*trial))
            .map(|it| self.tested[it].trial.ends);
        good.filter(|&(a, b)| {
            a != b && [a, b].iter().all(|port| self.seen[*port].unusable.is_empty())
        })
        .collect()
    }

    /// `is_finished` is false if the run was stopped before its last round had ended.
    pub fn conclude(mut self, is_finished: bool, sheet: &mut Sheet) {
        let mut faults = self.locator.conclude();
        faults.retain(|fault| is_finished || !matches!(fault, Fault::Untested { .. }));
        self.enter_faults(&faults, sheet);
        for port in 0..self.members.len() {
            self.enter_port(port, is_finished, sheet);
        }
        if self.settings.all_pairs && is_finished {
            let check = sheet.check(ALL_PAIRS, &Subject::Fleet);
            if self.members.iter().any(|member| member.seat.host != self.members[0].seat.host) {
                check.judged([]);
            } else {
                let evidence = "--all-pairs needs two hosts with a port that works";
                check.blocked([Finding::new(Code::RDMA_NO_PEER, Subject::Fleet, evidence)]);
            }
        }
        // A slow link is slow from host memory too, and needs no second finding.
        if faults.is_empty() {
            stragglers::slow_host_memory(&self.measurements)
                .into_iter()
                .for_each(|it| sheet.add(it));
        }
        stragglers::slow_pings(&self.measurements).into_iter().for_each(|it| sheet.add(it));
        sheet.measurements.append(&mut self.measurements);
    }

    fn enter_faults(&self, faults: &[Fault], sheet: &mut Sheet) {
        let evidence =
            Evidence { members: self.members, settings: self.settings, tested: &self.tested };
        let subject = |port: usize| self.members[port].subject;
        let is_one_host = self.members.iter().all(|it| it.seat.host == self.members[0].seat.host);
        let is_silent = !self.tested.is_empty() && self.tested.iter().all(|it| it.worst.is_err());
        if is_one_host && self.members.len() > 1 && is_silent {
            for member in self.members {
                let evidence = "none of the host's ports reached another";
                let finding = Finding::new(Code::RDMA_NO_PEER, member.subject.clone(), evidence)
                    .cause("a lone host's ports meet across rails, and many fabrics do not join their rails");
                for check in WITH_TRAFFIC {
                    sheet.check(check, member.subject).blocked([finding.clone()]);
                }
            }
            return;
        }
        let mut culprits = BTreeSet::new();
        for fault in faults {
            let finding = evidence.describe(fault);
            match *fault {
                Fault::Port { port, .. } => {
                    culprits.insert(port);
                    sheet.check(BANDWIDTH, subject(port)).judged([finding]);
                }
                Fault::Pair { trial } => {
                    let (a, b) = self.tested[trial].trial.ends;
                    for port in [a, b].into_iter().filter(|&port| !self.locator.proven(port)) {
                        sheet.check(BANDWIDTH, subject(port)).judged([finding.clone()]);
                    }
                }
                Fault::Untested { port } => {
                    WITH_TRAFFIC
                        .iter()
                        .for_each(|it| sheet.check(it, subject(port)).blocked([finding.clone()]));
                }
                // The fault is the fabric's, and no port's.
                Fault::Paths { .. } => {
                    sheet.check("paths", &Subject::Paths { paths: Vec::new() }).judged([finding])
                }
                Fault::Rail { .. } | Fault::Fleet { .. } => {
                    sheet.check("paths", &finding.subject.clone()).judged([finding]);
                }
            }
        }
        for ((a, b), finding) in &self.wrong_data {
            let culprit = [*a, *b].into_iter().find(|port| culprits.contains(port));
            sheet
                .check("data", culprit.map_or(&finding.subject, subject))
                .judged([finding.clone()]);
        }
    }

    fn enter_port(&self, port: usize, is_finished: bool, sheet: &mut Sheet) {
        let (member, seen) = (&self.members[port], &self.seen[port]);
        let subject = member.subject;
        if !seen.unusable.is_empty() {
            WITH_TRAFFIC
                .iter()
                .for_each(|it| sheet.check(it, subject).blocked(seen.unusable.clone()));
        }
        if seen.trials.iter().any(|&(trial, _)| self.is_good(trial)) {
            sheet.check(BANDWIDTH, subject).judged([]);
        }

        let gpu_memory = sheet.check(GPU_MEMORY, subject);
        if !seen.no_gpu_direct.is_empty() {
            gpu_memory.blocked(seen.no_gpu_direct.clone());
        } else if member.gpu.is_none() {
            gpu_memory.not_applicable("the host has no GPU");
        } else if seen.trials.iter().any(|&(_, from_gpu)| from_gpu) {
            // Its speed from there is what `bandwidth` has judged.
            gpu_memory.judged([]);
        } else if is_finished && self.locator.proven(port) {
            let evidence =
                "no peer could reach its own GPU's memory, so only host memory was tested";
            gpu_memory.blocked([Finding::new(Code::RDMA_NO_PEER, subject.clone(), evidence)]);
        }

        let rises =
            seen.rises.iter().map(|(name, rise)| judge_counter(subject.clone(), name, *rise));
        if let Some(has_counters) = seen.has_counters {
            sheet.check(COUNTERS, subject).close(Assessment::of(|found| {
                found.extend(rises);
                match member.port.hides_link_counters() {
                    _ if has_counters => {}
                    Some(reason) => return Gap::not_applicable(reason),
                    None => {
                        let evidence = "it has no link_downed";
                        found.push(Finding::new(
                            Code::RDMA_COUNTERS_UNREAD,
                            subject.clone(),
                            evidence,
                        ));
                    }
                }
                Ok(())
            }));
        }
        for check in WITH_TRAFFIC.into_iter().filter(|_| is_finished) {
            sheet.check(check, subject).or_not_run("no test with it met the floor");
        }
    }
}

impl Seen {
    fn count(&mut self, changes: &Changes, path_passed: bool) {
        self.has_counters = Some(self.has_counters.unwrap_or(true) && !changes.link_unread);
        for CounterChange { name, rise } in &changes.changed {
            // A good port retransmits to a bad peer, so loss counts only where the path passed.
            if path_passed || is_link_error(name) {
                let total = self.rises.entry(name.clone()).or_default();
                *total = rise.map(|rise| rise.saturating_add(total.unwrap_or(0))).or(*total);
            }
        }
    }
}
