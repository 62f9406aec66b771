//! Judges a run by its largest sizes. The footer's average depends on the range of sizes.

use fabprov_fleet::profiles::{Floor, Profile};
use fabprov_model::metric::Metric;
use fabprov_model::stat::Stat;

use super::Ended;
use super::row::Row;
use crate::logs::report::Report;
use crate::logs::standard::Standard;
use crate::results::{Code, Conditions, Detail, Finding, Measurement, figure, size};

const GIB: usize = 1 << 30;
/// From 1 GiB on, a healthy run is never under this share of the floor for its best sizes.
const FAR_UNDER: f64 = 2.0 / 3.0;
/// A fabric faster than this, in GB/s, needs the largest messages to fill it.
const VERY_FAST: f64 = 500.0;

impl Ended {
    /// An all-reduce's busbw is its algbw times 2(n-1)/n, each printed to two decimals.
    fn ranks_by_ratio(&self) -> Option<(usize, bool)> {
        let group = self.run.largest().filter(|_| self.is_all_reduce())?.out_of_place;
        let ranks = |error: f64| 2.0 / (2.0 - (group.busbw + error) / (group.algbw - error));
        let (least, most) = (ranks(-0.005).ceil(), ranks(0.005));
        let exact = least == most.floor();
        let estimate = if exact { least } else { ranks(0.0).round() };
        (group.algbw >= 1.0 && (1.0..1e6).contains(&estimate)).then_some((estimate as usize, exact))
    }

    fn ranks(&self) -> Option<usize> {
        self.shape.ranks.or_else(|| Some(self.ranks_by_ratio()?.0))
    }

    fn exact_ranks(&self) -> Option<usize> {
        self.shape
            .ranks
            .or_else(|| self.ranks_by_ratio().filter(|(_, exact)| *exact).map(|(n, _)| n))
    }

    fn is_all_reduce(&self) -> bool {
        self.run.collective() == Some("all_reduce")
    }

    fn name(&self) -> String {
        let name = self.run.collective().unwrap_or("a collective other than all_reduce");
        let name =
            if self.run.rows.is_empty() { self.run.collective().unwrap_or("a run") } else { name };
        match Vec::from_iter(self.shape.hosts.iter().map(String::as_str)).join(", ") {
            hosts if hosts.is_empty() => name.to_owned(),
            hosts => format!("{name} on {hosts}"),
        }
    }

    pub fn summary(&self) -> Vec<String> {
        let count = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        let about = if self.exact_ranks().is_some() { "" } else { "about " };
        let facts = [
            self.ranks().map(|ranks| format!("{about}{}", count(ranks, "rank"))),
            self.shape.nodes.map(|nodes| count(nodes, "node")),
            self.shape.models.first().cloned(),
            (self.repeats > 1).then(|| format!("the slowest of {} runs", self.repeats)),
            Some(count(self.run.row_count, "row")),
        ];
        let facts = Vec::from_iter(facts.into_iter().flatten()).join(", ");
        let mut lines = vec![format!("nccl-tests, {}: {facts}", self.name())];
        if let Some(Row { head, out_of_place, in_place }) = self.run.largest() {
            let (bytes, peak) = (size(head.bytes), self.run.peak);
            lines.push(format!(
                "  busbw at {bytes}: {:.2} GB/s out of place, {:.2} in place; peak {peak:.2}",
                out_of_place.busbw, in_place.busbw
            ));
        }
        lines.extend(self.run.average.map(|mean| format!("  mean of all sizes: {mean} GB/s")));
        lines
    }

    pub fn judge(&self, standard: &Standard, sockets: bool, found: &mut Report) {
        let (run, name) = (&self.run, self.name());
        let finding = |code, evidence: &str| standard.finding(code, format!("{name}: {evidence}"));
        found.findings.extend(run.wrong.0.iter().map(|note| finding(Code::WRONG_DATA, note)));
        found.findings.extend(run.gaps.0.iter().map(|note| finding(Code::LOG_CUT_SHORT, note)));
        if run.too_slow_for_itself {
            found.add(finding(Code::NCCL_SLOW, "the mean is under NCCL_TESTS_MIN_BW"));
        }
        let Some(largest) = run.largest() else {
            return found.add(finding(Code::LOG_CUT_SHORT, "it has no whole row"));
        };
        if run.unchecked {
            found.add(finding(Code::LOG_UNCHECKED, "the checks say N/A").fix("run it with `-c 1`"));
        }

        let profile = self.profile(standard);
        found.findings.extend(self.other_gpu(standard));
        let metric = self.metric(profile, standard.ring);
        let mut floor = None;
        if self.ranks() == Some(1) || run.peak == 0.0 && largest.out_of_place.algbw >= 0.1 {
            found.add(finding(Code::LOG_ONE_RANK, "busbw is 0, as there is one rank"));
        } else {
            match self.floor(metric, largest, profile, standard) {
                Ok((applying, from)) => {
                    let verdict = self.judge_speed(&applying, from, largest, &finding);
                    let tcp = Code::LOG_SOCKETS.advice();
                    floor = Some(applying).filter(|_| verdict.as_ref().is_none_or(is_slow));
                    found.findings.extend(verdict.map(|finding| {
                        match sockets && is_slow(&finding) {
                            true => finding.cause(tcp.0).fix(tcp.1),
                            false => finding,
                        }
                    }));
                }
                Err((reason, fix)) => {
                    let fix = fix.unwrap_or(Code::LOG_NO_FLOOR.advice().1);
                    found.add(finding(Code::LOG_NO_FLOOR, &reason).fix(fix));
                }
            }
        }
        self.measure(metric, floor, standard, found);
    }

    fn measure(
        &self,
        metric: Metric,
        floor: Option<Floor>,
        standard: &Standard,
        found: &mut Report,
    ) {
        let operation = self.run.collective().filter(|_| !self.is_all_reduce()).map(str::to_owned);
        let measurement = |metric, bytes, median| {
            let settings = Conditions {
                bytes: Some(bytes),
                ranks: self.exact_ranks(),
                operation: operation.clone(),
                ..Conditions::default()
            };
            let stat = Stat { median, spread: 0.0, samples: self.repeats };
            Measurement::new(metric, standard.subject.clone(), settings, stat)
        };
        let largest = self.run.largest().map_or(0, |row| row.head.bytes);
        for (&bytes, Row { out_of_place, in_place, .. }) in &self.run.rows {
            let (microseconds, algbw) = (out_of_place.microseconds, out_of_place.algbw);
            found.measurements.push(Measurement {
                floor: floor.clone().filter(|_| bytes == largest),
                detail: Some(Detail::TableRow {
                    microseconds,
                    algbw,
                    in_place_busbw: in_place.busbw,
                }),
                ..measurement(metric, bytes, out_of_place.busbw)
            });
        }
        let average = self.run.average.map(|mean| measurement(Metric::AverageBusbw, largest, mean));
        found.measurements.extend(average);
    }

    fn profile<'a>(&self, standard: &Standard<'a>) -> Option<&'a Profile> {
        standard.profile.or_else(|| {
            let catalog = standard.catalog?;
            let mut fitting =
                self.shape.models.iter().filter_map(|model| catalog.detect_model(model, None));
            let first = fitting.next()?;
            fitting.all(|other| other.name == first.name).then_some(first)
        })
    }

    fn other_gpu(&self, standard: &Standard) -> Option<Finding> {
        let profile = standard.profile.filter(|profile| !profile.gpu_models.is_empty())?;
        let models = &self.shape.models;
        let model =
            models.first().filter(|_| !models.iter().any(|it| profile.describes_model(it)))?;
        let evidence = format!("it ran on {model}, and the profile is {}", profile.name);
        Some(standard.finding(Code::LOG_OTHER_GPU, evidence))
    }

    /// An excerpt without rank lines is taken to be of full nodes.
    fn nodes(&self, profile: Option<&Profile>) -> Option<usize> {
        let full = profile.map_or(8, Profile::gpus_of_full_node);
        self.shape
            .nodes
            .or_else(|| Some(self.ranks().filter(|&ranks| ranks >= full)?.div_ceil(full)))
    }

    fn metric(&self, profile: Option<&Profile>, ring: bool) -> Metric {
        let domain = profile.and_then(|profile| profile.nvlink_domain_gpus);
        match self.nodes(profile).filter(|_| self.is_all_reduce() && !self.shape.split) {
            None => Metric::Busbw,
            Some(1) => Metric::NodeAllReduce,
            Some(2) if !ring => Metric::PairAllReduce,
            Some(_) if domain.is_some() && self.ranks() > domain => Metric::CrossDomainAllReduce,
            Some(_) => Metric::FleetAllReduce,
        }
    }

    /// The floor and the size from which it holds, or why there is none and what to do.
    fn floor(
        &self,
        metric: Metric,
        largest: &Row,
        profile: Option<&Profile>,
        standard: &Standard,
    ) -> Result<(Floor, usize), (String, Option<&'static str>)> {
        if let Some(own) = standard.floors.get(metric, None) {
            return Ok((own, largest.head.bytes));
        }
        if !self.is_all_reduce() || !largest.head.is_floating_sum() || self.shape.split {
            let reason = "floors are for an all-reduce that sums floats over all ranks";
            return Err((
                reason.into(),
                Some("run all_reduce_perf, with its default type and operation"),
            ));
        }
        let Some(profile) = profile else {
            return Err(match Vec::from_iter(self.shape.models.iter().cloned()).join(" with ") {
                models if models.is_empty() => ("no rank line names the GPU".into(), None),
                models => (format!("no profile fits {models}"), None),
            });
        };
        let (name, full, ranks) =
            (&profile.name, profile.gpus_of_full_node(), self.ranks().unwrap_or(0));
        let fills = |nodes| self.exact_ranks().is_none() || Some(ranks) == full.checked_mul(nodes);
        if !self.nodes(Some(profile)).is_some_and(fills) {
            let reason = format!("the floors of {name} are for nodes that run {full} ranks each");
            return Err((
                reason,
                Some("run one rank on every GPU, or set `gpus` and `floors` in a profile"),
            ));
        }
        let floor = (profile.floors.get(&metric))
            .ok_or_else(|| (format!("profile {name} has no floor for {}", metric.label()), None))?;
        if largest.head.bytes < GIB {
            let reason =
                format!("its sizes end at {}, and floors start at 1 GiB", size(largest.head.bytes));
            return Err((reason, Some("run it with `-e 8G`")));
        }
        let across_domains = profile.floors.get(&Metric::CrossDomainAllReduce);
        let busbw = largest.slower_busbw();
        if [Metric::PairAllReduce, Metric::FleetAllReduce].contains(&metric)
            && across_domains.is_some_and(|it| (it.value..VERY_FAST).contains(&busbw))
        {
            let reason = format!(
                "busbw {busbw:.2} GB/s is right between NVLink domains, and a fault within one"
            );
            let fix =
                "if the nodes share a rack, check IMEX with the health suite; if not, set `floors`";
            return Err((reason, Some(fix)));
        }
        let for_ranks = ranks.saturating_mul(64 << 20).clamp(GIB, 8 * GIB);
        // A run that was cut short may not have reached its best sizes.
        let only_largest = floor.value > VERY_FAST || !self.run.gaps.0.is_empty();
        Ok((floor.clone(), if only_largest { 8 * GIB } else { for_ranks }))
    }

    fn judge_speed(
        &self,
        floor: &Floor,
        from: usize,
        largest: &Row,
        finding: &impl Fn(Code, &str) -> Finding,
    ) -> Option<Finding> {
        let describe = |row: &Row| {
            let (busbw, bytes) = (row.slower_busbw(), size(row.head.bytes));
            let (value, source) = (figure(floor.value), &floor.source);
            format!("busbw {busbw:.2} GB/s at {bytes}; the floor is {value} ({source})")
        };
        let far_under = |row: &&Row| row.slower_busbw() < FAR_UNDER * floor.value;
        if largest.slower_busbw() >= floor.value {
            let dip = self.run.rows.range(from..).map(|(_, row)| row).find(far_under);
            dip.map(|row| finding(Code::NCCL_SLOW, &describe(row)))
        } else if largest.head.bytes >= from || far_under(&largest) {
            Some(finding(Code::NCCL_SLOW, &describe(largest)))
        } else {
            let evidence = format!("{}, but only from {} on", describe(largest), size(from));
            Some(finding(Code::LOG_NO_FLOOR, &evidence).fix("run it with `-e 8G`"))
        }
    }
}

fn is_slow(finding: &Finding) -> bool {
    finding.code == Code::NCCL_SLOW
}
