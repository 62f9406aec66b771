//! nccl-tests. A log may hold several runs; each is judged, and repeats of one by their slowest.

pub mod json;
mod judge;
mod row;
mod run;
mod separate;
mod transport;

use row::{Layout, Partial};
use run::{Run, Shape};

use super::text::{field, number, pattern, quote, records};
use crate::logs::report::Report;
use crate::logs::standard::Standard;
use crate::results::{Code, size};

const RUNS_KEPT: usize = 256;

/// The parts of a run, in the order printed. A part that goes back starts another run.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Part {
    Version,
    Starting,
    Parameters,
    Ranks,
    Header,
    Rows,
    Bounds,
    Average,
    Concluded,
}

#[derive(Default)]
pub struct Log {
    ended: Vec<Ended>,
    /// Runs for which there was no room.
    dropped: Option<run::Notes>,
    current: Option<Reading>,
    transport: transport::Transport,
    separate: separate::SeparateJobs,
    /// The ranks that NCCL's debug text has counted since the last run ended.
    debug_ranks: Option<usize>,
    /// Text that only NCCL or nccl-tests prints.
    recognised: bool,
}

#[derive(Clone)]
struct Ended {
    run: Run,
    shape: Shape,
    repeats: usize,
}

#[derive(Clone)]
struct Reading {
    run: Run,
    part: Part,
    layout: Option<Layout>,
    partial: Option<Partial>,
    announced: bool,
    bounds_checked: bool,
}

impl Reading {
    fn abandon_row(&mut self) {
        if let Some(partial) = self.partial.take() {
            self.run.gaps.add(format!("the row for {} is cut short", size(partial.bytes())));
            self.run.note_wrong(partial.bytes(), partial.wrong(self.layout), "out of place");
        }
    }

    fn finish_row(&mut self) {
        if let Some(row) = self.partial.as_ref().and_then(|partial| partial.whole(self.layout)) {
            self.partial = None;
            self.run.add(row);
        }
    }

    fn end(mut self) -> Run {
        self.abandon_row();
        let mut run = self.run;
        let concluded = !self.announced || self.part == Part::Concluded;
        if !(self.bounds_checked && run.average.is_some() && concluded) {
            run.gaps.add("the footer is missing or cut short".to_owned());
        }
        run
    }
}

impl Log {
    pub fn line(&mut self, line: &str) {
        if line.contains("NCCL") || line.contains("Test ") {
            let marks = pattern!(r"NCCL (?:INFO|WARN) |Test (?:NCCL |CUDA )?failure \S+:[0-9]");
            self.recognised = self.recognised || marks.is_match(line);
            self.transport.line(line);
            if line.contains("nranks ") {
                let ranks = pattern!(r"NCCL INFO .* nranks ([0-9]+)").captures(line);
                self.debug_ranks = self.debug_ranks.max(ranks.and_then(|ranks| field(&ranks, 1)));
            }
        }
        let starts = pattern!(&[
            r"nccl-tests version |Collective test |nThread [0-9]|Rank +[0-9]|size\s+count\s+type\s",
            "Out of bounds values|Avg bus bandwidth",
            row::START,
        ].join("|"));
        // MPICH and srun tag every piece that a rank writes, and a row is written in three.
        let tag = pattern!(r"^(?:\[[0-9]+\] | *[0-9]+: )").find(line);
        let untagged = tag.map(|tag| line.replace(tag.as_str(), " "));
        let mut records = records(untagged.as_deref().unwrap_or(line), starts);
        if let (Some(before), Some(reading)) = (records.next(), &mut self.current)
            && let Some(partial) = &mut reading.partial
        {
            partial.resume(before);
            reading.finish_row();
        }
        records.for_each(|record| self.record(record));
    }

    fn record(&mut self, record: &str) {
        let rank = pattern!(concat!(
            r"^Rank +([0-9]+) +(?:Group +([0-9]+) +)?(?:Pid +[0-9]+|\.\.\.) +on +(\S+) +device +([0-9]+)",
            r" *(?:\[[^\]]*\])? *([^#\[(]*)",
        ));
        let named = pattern!(r"^Collective test (starting|concluded): *([a-z_]*?)_perf");
        let bounds = pattern!(r"^Out of bounds values *: *([0-9]+) *(OK|FAILED)");
        let average =
            pattern!(r"^Avg bus bandwidth *: *([0-9.]+(?:e[+-][0-9]+)?|-?nan|inf) *(FAILED)?");
        if record.starts_with(|first: char| first.is_ascii_digit()) {
            if let Some(partial) = Partial::start(record) {
                let reading = self.reach(Part::Rows);
                reading.partial = Some(partial);
                reading.finish_row();
            }
        } else if let Some(line) = rank.captures(record) {
            let [rank, group, device] = [1, 2, 4].map(|group| field(&line, group).unwrap_or(0));
            if rank == 0 {
                self.separate.first_rank(&line[3]);
            }
            let placement = &mut self.reach(Part::Ranks).run.placement;
            placement.add(rank, group, &line[3], device, model(&line[5]));
        } else if let Some(line) = named.captures(record) {
            let starting = &line[1] == "starting";
            let reading = self.reach(if starting { Part::Starting } else { Part::Concluded });
            reading.announced = true;
            reading.run.collective = Some(quote(&line[2]));
        } else if let Some(line) = bounds.captures(record) {
            let reading = self.reach(Part::Bounds);
            reading.bounds_checked = true;
            if (&line[1], &line[2]) != ("0", "OK") {
                reading.run.wrong.add(format!("the footer says `{}`", quote(&line[0])));
            }
        } else if let Some(line) = average.captures(record) {
            self.separate.footer();
            let run = &mut self.reach(Part::Average).run;
            (run.average, run.too_slow_for_itself) = (number(&line, 1), line.get(2).is_some());
        } else if record.starts_with("size") && record.contains("busbw") {
            self.reach(Part::Header).layout = Layout::of_header(record);
        } else if pattern!(r"^nThread [0-9]+ nGpus ").is_match(record) {
            self.reach(Part::Parameters).run.unchecked |= record.contains("validation: 0");
        } else if pattern!(r"^nccl-tests version [0-9.]+ nccl-headers").is_match(record) {
            self.reach(Part::Version);
        }
    }

    fn reach(&mut self, part: Part) -> &mut Reading {
        let repeats = matches!(part, Part::Ranks | Part::Rows);
        let over = |reading: &mut Reading| part < reading.part || part == reading.part && !repeats;
        if let Some(reading) = self.current.take_if(over) {
            let ranks = self.debug_ranks.take();
            if let Some(run) = file(&mut self.ended, reading.end(), ranks) {
                let wrong = self.dropped.get_or_insert_default();
                run.wrong.0.into_iter().for_each(|note| wrong.add(note));
            }
        }
        let reading = self.current.get_or_insert_with(|| Reading {
            run: Run::default(),
            part,
            layout: None,
            partial: None,
            announced: false,
            bounds_checked: false,
        });
        reading.part = part;
        reading.abandon_row();
        reading
    }

    pub fn has_run(&self) -> bool {
        self.current.is_some() || !self.ended.is_empty()
    }

    pub fn recognised(&self) -> bool {
        self.recognised
    }

    fn runs(&self) -> Vec<Ended> {
        let mut runs = self.ended.clone();
        let last = self.current.clone().map(Reading::end);
        if let Some(mut run) = last.and_then(|run| file(&mut runs, run, self.debug_ranks)) {
            let shape = std::mem::take(&mut run.placement).into_shape();
            runs.push(Ended { run, shape, repeats: 1 });
        }
        runs
    }

    pub fn ranks_and_nodes(&self) -> Option<(usize, usize)> {
        let placement = &self.current.as_ref()?.run.placement;
        placement.ranks.zip(placement.nodes())
    }

    pub fn summary(&self) -> Vec<String> {
        self.runs().iter().flat_map(Ended::summary).collect()
    }

    pub fn judge(&self, standard: &Standard, found: &mut Report) {
        let runs = self.runs();
        let across_nodes = match runs.iter().filter_map(|ended| ended.shape.nodes).max() {
            Some(nodes) => nodes > 1,
            None => self.transport.shows_two_hosts(),
        };
        let sockets = self.transport.sockets(across_nodes);
        for ended in &runs {
            ended.judge(standard, sockets.is_some(), found);
        }
        match sockets {
            Some(evidence) => found.add(transport::finding(evidence, standard)),
            None => self.transport.judge_gpudirect(standard, found),
        }
        found.findings.extend(self.separate.finding(standard));
        if let Some(wrong) = &self.dropped {
            let evidence = format!("only the first {RUNS_KEPT} different runs were judged");
            found.add(standard.finding(Code::LOG_CUT_SHORT, evidence).fix("split the log"));
            found
                .findings
                .extend(wrong.0.iter().map(|note| standard.finding(Code::WRONG_DATA, note)));
        }
    }
}

/// Adds a run to those that have ended, or gives it back if there is no room.
fn file(ended: &mut Vec<Ended>, mut run: Run, debug_ranks: Option<usize>) -> Option<Run> {
    run.placement.ranks = run.placement.ranks.or(debug_ranks);
    let shape = run.placement.clone().into_shape();
    let last = |run: &Run| run.largest().map(|row| row.head.clone());
    let same = |other: &&mut Ended| {
        (&other.shape, other.run.collective(), last(&other.run))
            == (&shape, run.collective(), last(&run))
    };
    if let Some(earlier) = ended.iter_mut().find(same) {
        earlier.run.absorb(run);
        earlier.repeats += 1;
    } else if ended.len() < RUNS_KEPT {
        ended.push(Ended { run: Run { placement: <_>::default(), ..run }, shape, repeats: 1 });
    } else {
        return Some(run);
    }
    None
}

/// The name of a rank's GPU, less the prefix of any line that is glued to it.
fn model(text: &str) -> &str {
    let text = text.trim_end();
    let prefixed = text.rsplit_once(' ').filter(|(_, last)| last.contains(':'));
    prefixed.map_or(text, |(name, _)| name.trim_end())
}
