//! V2's `test_ep.py`. Its checks run after its figures and print nothing, so no log proves a pass.

use std::collections::BTreeMap;

use crate::validate::{
    Code, Conditions, Detail, Measurement, Validation,
    logs::{
        Span, Standard,
        text::{field, number, pattern},
    },
    metric::Metric,
};

const OPERATIONS: [&str; 5] =
    ["dispatch", "expanded dispatch", "cached dispatch", "combine", "reduced combine"];

#[derive(Default)]
pub struct Test {
    started: bool,
    ranks: Option<usize>,
    /// Between nodes and over NVLink, by place in `OPERATIONS`.
    rates: BTreeMap<usize, [Span; 2]>,
}

impl Test {
    pub fn record(&mut self, record: &str) {
        self.started |= pattern!(r"^> (?:Testing with [a-z_]+=|Ranks: [0-9]+ x )").is_match(record);
        let line = pattern!(
            r"^EP: +[0-9]+/([0-9]+) \| ([a-z ]+): +([0-9.]+) GB/s \(SO\), +([0-9.]+) GB/s \(SU\)"
        );
        if let Some(line) = line.captures(record)
            && let Some(operation) = OPERATIONS.iter().position(|name| *name == &line[2])
            && let Some((out, up)) = number(&line, 3).zip(number(&line, 4))
        {
            self.ranks = field(&line, 1);
            let [between, within] = self.rates.entry(operation).or_default();
            between.add(out);
            within.add(up);
        }
    }

    pub fn seen(&self) -> bool {
        self.started || !self.rates.is_empty()
    }

    pub fn summary(&self) -> Vec<String> {
        let title = self.ranks.map(|ranks| format!("DeepEP V2: {ranks} ranks"));
        let rates = self.rates.iter().map(|(&operation, [out, up])| {
            let (name, count) = (OPERATIONS[operation], out.count);
            format!("  {name}: {out:.0} GB/s (SO), {up:.0} GB/s (SU), in {count} records")
        });
        title.into_iter().chain(rates).collect()
    }

    pub fn judge(&self, standard: &Standard, found: &mut Validation) {
        if !self.seen() {
            return;
        }
        let evidence =
            "DeepEP V2 checks its data after the figures, and prints nothing when it passes";
        let fix = "go by the test's exit status; `fabprov diff` compares the figures of two logs";
        found.add(standard.finding(Code::LOG_UNCHECKED, evidence).fix(fix));
        for (&operation, spans) in &self.rates {
            let operation = Some(OPERATIONS[operation].to_owned());
            let settings = Conditions { operation, ranks: self.ranks, ..Conditions::default() };
            for (metric, &bandwidth) in [Metric::ScaleOut, Metric::ScaleUp].into_iter().zip(spans) {
                let (subject, stat) = (standard.subject.clone(), bandwidth.stat());
                found.measurements.push(Measurement {
                    detail: Some(Detail::Printed { bandwidth, nvlink: None }),
                    ..Measurement::new(metric, subject, settings.clone(), stat)
                });
            }
        }
    }
}
