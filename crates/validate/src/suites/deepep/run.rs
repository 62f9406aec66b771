//! Judges one run of a test: its logs, how it ended, and which ports carried its data.

use std::collections::BTreeMap;

use fabprov_host::facts::health::Traffic;
use fabprov_model::metric::Metric;
use fabprov_protocol::Ending;

use super::readings::Outcome;
use super::test::Test;
use crate::logs::{Kind, Reader, Report, Standard};
use crate::results::{Code, Finding, Severity, Subject, figure};

/// A test sends hundreds of gigabytes. This much is other programs' chatter.
const NOISE_BYTES: u64 = 100_000_000;
/// Of all that a host sent.
const ONE_ADAPTER_SHARE: f64 = 0.8;
/// Of what the busiest port sent.
const IDLE_SHARE: f64 = 0.05;
const LINES_SHOWN: usize = 12;

/// One host's part in a run.
pub struct Member<'a> {
    pub name: &'a str,
    pub rails: &'a [String],
    /// Before and after, if the test should have used the adapters.
    pub traffic: Option<&'a (Traffic, Traffic)>,
    /// Its kind of adapter never counts what it sends.
    pub hides_counters: bool,
}

pub fn judge(test: Test, team: &[Member], outcome: &Outcome, standard: &Standard) -> Report {
    let read = |logs: &mut dyn Iterator<Item = &String>, standard: &Standard| {
        let mut reader = Reader::default();
        logs.for_each(|log| reader.line(log));
        reader.examine(standard)
    };
    let mut found = read(&mut outcome.logs.iter().chain([&outcome.launcher_log]), standard);
    // Merged, the logs do not show that one node printed nothing at all.
    if team.len() > 1 && !found.findings.iter().any(|it| it.code == Code::LOG_CUT_SHORT) {
        for (member, log) in team.iter().zip(&outcome.logs) {
            let of_one_node = Standard { ranks: None, ..standard.clone() };
            let own = read(&mut [log].into_iter(), &of_one_node);
            found.is_checked &= own.is_checked;
            let gaps = own
                .findings
                .into_iter()
                .filter(|it| [Code::LOG_CUT_SHORT, Code::LOG_UNCHECKED].contains(&it.code));
            found
                .findings
                .extend(gaps.map(|it| Finding { subject: Subject::host(member.name), ..it }));
        }
    }
    let finished = outcome.endings.iter().all(|ending| *ending == Ok(Ending::Exited(0)));
    if test == Test::OneGpu {
        judge_one_gpu(finished, standard, &mut found);
    }
    if finished {
        // V2 sends nothing through the adapters between nodes of one NVLink domain.
        let is_v2 = standard.expect == Some(Kind::DeepepV2);
        if !is_v2 || found.measurements.iter().any(|it| it.metric == Metric::ScaleOut) {
            judge_traffic(test, team, &mut found);
        }
        for finding in found.findings.iter_mut().filter(|_| is_v2) {
            if [Code::DEEPEP_SINGLE_NIC, Code::DEEPEP_RAILS_IDLE].contains(&finding.code) {
                finding.fix =
                    "name every GPU's adapter in NCCL_IB_HCA, and check NCCL_TOPO_FILE".into();
            }
        }
    } else {
        judge_ending(test, team, outcome, standard, &mut found.findings);
        // They must not become a baseline.
        found.discard_figures();
    }
    found
}

/// One process needs no IBGDA, and its speed is that of the GPU's own memory.
fn judge_one_gpu(finished: bool, standard: &Standard, found: &mut Report) {
    let of_links = [Code::LOG_ONE_RANK, Code::LOG_NO_FLOOR, Code::IBGDA_FAILED, Code::DEEPEP_SLOW];
    found.findings.retain(|finding| !of_links.contains(&finding.code));
    let speed = found.measurements.drain(..).map(|it| it.stat.median).reduce(f64::min);
    let is_clean = found.findings.iter().all(|finding| finding.severity == Severity::Warning);
    if let Some(speed) = speed.filter(|_| finished && is_clean) {
        // No floor is due, as no link was crossed.
        found.is_held_to_a_floor = true;
        let evidence = format!(
            "the build works: its kernels ran on one GPU at {} GB/s and passed their checks; \
             no link was tested",
            figure(speed)
        );
        found.add(Finding::new(Code::DEEPEP_ONE_GPU, standard.subject.clone(), evidence));
    }
}

fn judge_ending(
    test: Test,
    team: &[Member],
    outcome: &Outcome,
    standard: &Standard,
    findings: &mut Vec<Finding>,
) {
    findings.retain(|it| ![Code::LOG_CUT_SHORT, Code::LOG_NO_FLOOR].contains(&it.code));
    let label = format!("DeepEP {}", test.name());
    if let Some(why) = &outcome.hang {
        // All that follows the stop is of our making.
        findings.retain(|it| ![Code::TEST_CRASHED, Code::TEST_PEER_LOST].contains(&it.code));
        let finding =
            Finding::new(Code::DEEPEP_HUNG, standard.subject.clone(), format!("{label}: {why}"));
        findings
            .push(Finding { output: outcome.logs.first().and_then(|log| tail(log)), ..finding });
    }
    let is_explained = findings.iter().any(|finding| finding.severity == Severity::Failure);
    let is_mpirun = outcome.endings.len() < team.len();
    for ((member, ending), log) in team.iter().zip(&outcome.endings).zip(&outcome.logs) {
        let subject = Subject::host(member.name);
        match ending {
            Err(error) => {
                findings.push(Finding::new(Code::HOST_LOST, subject, format!("{label}: {error}")));
            }
            Ok(Ending::Exited(0) | Ending::Stopped | Ending::TimedOut) => {}
            Ok(_) if is_mpirun && is_explained => {}
            Ok(ending) if is_mpirun => {
                let evidence = format!("{label}: mpirun {ending}");
                let finding = Finding::new(Code::TEST_CRASHED, standard.subject.clone(), evidence);
                findings.push(Finding { output: tail(&outcome.launcher_log), ..finding });
            }
            // In a team it also tells which node failed.
            Ok(_) if is_explained && team.len() == 1 => {}
            Ok(ending) => {
                let finding =
                    Finding::new(Code::TEST_CRASHED, subject, format!("{label} {ending}"));
                findings.push(Finding { output: tail(log), ..finding });
            }
        }
    }
    if !findings.iter().any(|finding| finding.severity == Severity::Failure) {
        let evidence = format!("{label} was stopped");
        findings.push(Finding::new(Code::INTERRUPTED, standard.subject.clone(), evidence));
    }
}

fn tail(log: &str) -> Option<String> {
    let mut lines: Vec<_> =
        log.lines().rev().filter(|line| !line.trim().is_empty()).take(LINES_SHOWN).collect();
    lines.reverse();
    Some(lines.join("\n")).filter(|text| !text.is_empty())
}

/// The counters know what the speed only suggests.
fn judge_traffic(test: Test, team: &[Member], found: &mut Report) {
    let (mut by_counters, mut all_counted) = (Vec::new(), true);
    let speed = found.measurements.iter().map(|it| it.stat.median).reduce(f64::min);
    for member in team {
        let (Some((before, after)), Some(speed)) = (member.traffic, speed) else { return };
        let label = format!("DeepEP {} at {} GB/s", test.name(), figure(speed));
        let subject = Subject::host(member.name);
        let Some(sent) = sent(member.rails, before, after) else {
            all_counted = false;
            let evidence = "its ports have no working port_xmit_data";
            let severity = if member.hides_counters { Severity::Warning } else { Severity::NotRun };
            by_counters
                .push(Finding::new(Code::DEEPEP_NO_COUNTERS, subject, evidence).severity(severity));
            continue;
        };
        by_counters.extend(imbalance(member, &sent, &label));
    }
    let is_shared = |finding: &Finding| finding.code == Code::DEEPEP_SINGLE_NIC;
    let is_confirmed = by_counters.iter().any(|it| it.code != Code::DEEPEP_NO_COUNTERS);
    if by_counters.iter().any(is_shared) {
        found.findings.retain(|finding| !is_shared(finding));
    } else if all_counted && !is_confirmed && team.iter().all(|member| member.rails.len() > 1) {
        for finding in found.findings.iter_mut().filter(|finding| is_shared(finding)) {
            let evidence = format!("{}; yet every port carried its share", finding.evidence);
            *finding = Finding::new(Code::DEEPEP_SLOW, finding.subject.clone(), evidence);
        }
    }
    found.findings.extend(by_counters);
}

/// By port. `None` if a rail's counter is missing, or if they have never counted, as on some VFs.
fn sent<'a>(
    rails: &[String],
    before: &Traffic,
    after: &'a Traffic,
) -> Option<BTreeMap<&'a str, u64>> {
    let rise = |(port, now): (&'a String, &u64)| {
        Some((port.as_str(), now.checked_sub(*before.0.get(port)?)?))
    };
    let sent: BTreeMap<_, _> = after.0.iter().filter_map(rise).collect();
    let rails = || rails.iter().map(|rail| plain(rail));
    let has_all = rails().all(|rail| sent.contains_key(rail));
    (has_all && rails().any(|rail| after.0.get(rail) > Some(&0))).then_some(sent)
}

/// A first port goes by its adapter's name.
fn plain(port: &str) -> &str {
    port.strip_suffix(":1").unwrap_or(port)
}

fn imbalance(member: &Member, sent: &BTreeMap<&str, u64>, label: &str) -> Option<Finding> {
    let total = sent.values().fold(0, |sum: u64, bytes| sum.saturating_add(*bytes));
    let (&busiest, &most) = sent.iter().max_by_key(|(_, bytes)| **bytes)?;
    let (host, gigabytes) = (Subject::host(member.name), figure(total as f64 / 1e9));
    if total < NOISE_BYTES {
        let evidence = format!("{label}: its ports sent only {gigabytes} GB");
        return Some(Finding::new(Code::DEEPEP_NO_TRAFFIC, host, evidence));
    }
    let is_idle = |rail: &&str| (sent[rail] as f64) < IDLE_SHARE * most as f64;
    let idle: Vec<_> = member.rails.iter().map(|rail| plain(rail)).filter(is_idle).collect();
    let share = most as f64 / total as f64;
    if member.rails.len() > 1 && share >= ONE_ADAPTER_SHARE {
        let evidence = format!(
            "{label}: this port sent {:.0}% of the host's {gigabytes} GB, with {} rails to use",
            share * 100.0,
            member.rails.len()
        );
        return Some(Finding::new(
            Code::DEEPEP_SINGLE_NIC,
            Subject::port(member.name, busiest),
            evidence,
        ));
    }
    let evidence = format!("{label}: {} sent next to none of its {gigabytes} GB", idle.join(" "));
    (!idle.is_empty()).then(|| Finding::new(Code::DEEPEP_RAILS_IDLE, host, evidence))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::logs::LowLatencyPath;
    use crate::results::{Ledger, Verdict};
    use crate::values::Floors;

    /// Of a low-latency run over four rails, at `speed` against a floor of 30.
    fn judged(
        speed: f64,
        before: u64,
        gigabytes: &[u64],
        ending: Ending,
    ) -> (Verdict, Vec<String>) {
        let lines = (0..8).map(|rank| {
            let rate = format!("bandwidth: {speed:.2} GB/s, avg_t={:.2} us", 22_050.0 / speed);
            format!(
                "[rank {rank}] Dispatch + combine {rate}\n[rank {rank}] Dispatch {rate} | Combine {rate}\n\
                 [rank {rank}] Dispatch send/recv time: 9.00 us | Combine send/recv time: 9.00 us\n"
            )
        });
        let (logs, endings) = (vec![lines.collect()], vec![Ok(ending)]);
        let outcome = Outcome { logs, launcher_log: String::new(), endings, hang: None };
        let rails = ["a:1", "b", "c", "d"].map(String::from);
        let counters = |scale: u64| {
            let ports = ["a", "b", "c", "d", "storage"].into_iter().zip(gigabytes);
            Traffic(ports.map(|(port, sent)| (port.into(), before + sent * scale)).collect())
        };
        let traffic = Some((counters(0), counters(1_000_000_000)));
        let floors = toml::Value::from(BTreeMap::from([("low_latency_ibgda", 30.0)]));
        let floors = Floors::among(floors, crate::logs::DEEPEP_METRICS).unwrap();
        let standard = Standard {
            path: Some(LowLatencyPath::Ibgda),
            ..Standard::new(Subject::host("n"), None, &floors)
        };
        let team =
            [Member { name: "n", rails: &rails, traffic: traffic.as_ref(), hides_counters: false }];
        let mut ledger = Ledger::default();
        judge(Test::LowLatencyIbgda, &team, &outcome, &standard).enter(
            "test",
            &Subject::host("n"),
            ledger.sheet("deepep"),
        );
        let found = ledger.conclude();
        let findings = found.findings.iter().map(|it| format!("{} {}", it.code.id(), it.subject));
        (found.verdict, findings.collect())
    }

    #[test]
    fn the_counters_confirm_or_overrule_the_speed() {
        use Verdict::*;
        for (speed, before, sent, verdict, findings) in [
            (45.0, 7, &[90, 100, 95, 99, 3][..], Pass, &[][..]),
            (6.0, 7, &[400, 0, 0, 1], Fail, &["deepep-single-nic n a"]),
            (45.0, 7, &[0, 0, 0, 0, 400], Fail, &["deepep-single-nic n storage"]),
            (6.0, 7, &[90, 100, 95, 99], Fail, &["deepep-slow n"]),
            (45.0, 7, &[200, 0, 200, 0], Fail, &["deepep-rails-idle n"]),
            (45.0, 7, &[0, 0, 0, 0], Incomplete, &["deepep-no-traffic n"]),
            (45.0, 0, &[0, 0, 0, 0], Incomplete, &["deepep-no-counters n"]),
            (6.0, 7, &[], Fail, &["deepep-single-nic n", "deepep-no-counters n"]),
        ] {
            let found = judged(speed, before, sent, Ending::Exited(0));
            assert_eq!(
                (found.0, Vec::from_iter(found.1.iter().map(String::as_str))),
                (verdict, findings.into())
            );
        }
    }

    #[test]
    fn a_whole_log_is_no_pass_unless_the_test_exited_well() {
        for (ending, verdict) in [
            (Ending::Exited(1), Verdict::Fail),
            (Ending::Signalled(9), Verdict::Fail),
            (Ending::Stopped, Verdict::Incomplete),
        ] {
            assert_eq!(judged(45.0, 7, &[9, 9, 9, 9], ending).0, verdict);
        }
    }
}
