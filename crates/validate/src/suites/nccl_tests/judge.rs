//! Closes each node's check, from the survey and the jobs.

use super::job::Expected;
use super::launcher::Launched;
use super::pairs::Search;
use super::readings::{Jobs, Readings};
use super::settings::Setup;
use crate::logs::Report;
use crate::results::{Code, Finding, Log, Severity, Sheet, Subject};

pub const ALL_REDUCE: &str = "all_reduce";

pub fn all(setup: Setup, readings: &Readings, sheet: &mut Sheet) {
    for problem in &readings.survey.problems {
        if problem.severity == Severity::Warning {
            sheet.add(problem.clone());
        } else {
            sheet.check(ALL_REDUCE, &problem.subject).blocked([problem.clone()]);
        }
    }
    if !readings.survey.without_gpus.is_empty() {
        let names = readings.survey.without_gpus.join(", ");
        let reason =
            format!("these nodes offer no GPU, and nothing says that they should: {names}");
        sheet.check("other-nodes", &Subject::Fleet).not_applicable(reason);
    }
    sheet.logs.extend(readings.logs.iter().cloned());
    match &readings.jobs {
        Some(jobs) => judge_jobs(setup, jobs, sheet),
        None if readings.survey.problems.iter().all(|it| it.severity == Severity::Warning) => {
            sheet.expect(ALL_REDUCE, &Subject::Fleet);
        }
        None => {}
    }
}

fn judge_jobs(setup: Setup, jobs: &Jobs, sheet: &mut Sheet) {
    let profile = jobs.profile.as_ref().and_then(|name| setup.profiles.catalog.get(name).ok());
    let (expected, names) = (Expected { setup, profile, gpus: jobs.gpus }, &jobs.on_all.nodes);
    let mut whole = expected.judge(&jobs.on_all, jobs.nodes, Subject::Fleet);
    sheet.measurements.extend(whole.measurements.iter().map(|it| it.clone().on_hosts(names)));
    sheet.logs.extend(log_of(&jobs.on_all, "all nodes"));

    let mut culprits = Vec::new();
    if let Some(mut search) = Search::after(&whole, names, expected) {
        for (ends, job) in jobs.on_pairs.iter().filter(|((a, b), _)| *a.max(b) < names.len()) {
            search.record(*ends, job);
            sheet.logs.extend(log_of(job, &format!("{} and {}", names[ends.0], names[ends.1])));
        }
        search.conclude();
        if !jobs.on_pairs.is_empty()
            && search.findings.iter().all(|it| it.severity == Severity::Warning)
        {
            blame_the_scale(&mut whole);
        }
        sheet.measurements.extend(search.measurements);
        let (own, others) =
            search.findings.into_iter().partition(|it| it.code == Code::NCCL_NODE_SLOW);
        culprits = own;
        whole.findings.extend::<Vec<_>>(others);
    }

    if names.is_empty() {
        return whole.enter(ALL_REDUCE, &Subject::Fleet, sheet);
    }
    for subject in names.iter().map(|name| Subject::host(name)) {
        let own: Vec<Finding> =
            culprits.iter().filter(|it| it.subject == subject).cloned().collect();
        if own.is_empty() && !culprits.is_empty() {
            sheet.check(ALL_REDUCE, &subject).not_run("another node slowed the job");
            continue;
        }
        whole.enter(ALL_REDUCE, &subject, sheet);
        sheet.check(ALL_REDUCE, &subject).judged(own);
        if jobs.nodes == 1 {
            let reason = "the job had one node, so no link between nodes was tested";
            sheet.check("network", &subject).not_applicable(reason);
        }
    }
}

fn blame_the_scale(whole: &mut Report) {
    for finding in whole.findings.iter_mut().filter(|it| it.code == Code::NCCL_SLOW) {
        finding.cause = "each node is fast in a pair, so it shows only at scale: \
                         a switch's uplinks, congestion, or one port that two nodes don't fill"
            .into();
        finding.fix = "run the rdma suite with --all-pairs, or have the switches checked".into();
    }
}

fn log_of(job: &Launched, label: &str) -> Option<Log> {
    let words = label.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name = format!("nccl-tests-{}", Vec::from_iter(words).join("-"));
    (!job.output.text.is_empty()).then(|| Log { name, text: job.output.text.clone() })
}
