//! Draws events on stderr: live lines on a terminal, plain ones in a pipe.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use console::{Term, truncate_str};
use fabprov_fleet::events::{Event, EventKind, Events};
use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedReceiver;

use super::text::{host_list, printable};

const TICK: Duration = Duration::from_millis(200);
const MAX_LIVE_LINES: usize = 12;
const LONGEST_LINE: usize = 400;
/// A step that is over sooner never needs to say that it began.
const ANNOUNCE_AFTER: Duration = Duration::from_secs(1);
/// How often a pipe hears from a long step.
const REPEAT_AFTER: Duration = Duration::from_secs(20);

/// There is one terminal, so there is one display.
static DISPLAY: Mutex<Option<Display>> = Mutex::new(None);

static IS_SILENT: AtomicBool = AtomicBool::new(false);

/// The lines then go only to the run's log. Call it before [`start`].
pub fn silence() {
    IS_SILENT.store(true, Ordering::Relaxed);
}

pub fn start() -> Events {
    let (events, receiver) = Events::channel();
    *DISPLAY.lock() = Some(Display {
        receiver,
        began: Instant::now(),
        is_live: Term::stderr().is_term() && !IS_SILENT.load(Ordering::Relaxed),
        bar: None,
        running: BTreeMap::new(),
        log: None,
    });
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(TICK);
            if let Some(display) = &mut *DISPLAY.lock() {
                display.take_events();
                display.refresh();
            }
        }
    });
    events
}

/// The lines that stay also go to this file.
pub fn also_write_to(log: Option<File>) {
    if let Some(display) = &mut *DISPLAY.lock() {
        display.log = log;
    }
}

/// Prints what is due, and keeps the live lines out of the way while `work` uses the terminal.
pub fn paused<T>(work: impl FnOnce() -> T) -> T {
    let mut display = DISPLAY.lock();
    if let Some(display) = &mut *display {
        display.take_events();
        display.bar.take().iter().for_each(ProgressBar::finish_and_clear);
    }
    work()
}

struct Running {
    began: Instant,
    line: String,
    /// When a pipe should get `line`, unless it has had it.
    due: Instant,
    printed: bool,
}

struct Display {
    receiver: UnboundedReceiver<Event>,
    began: Instant,
    is_live: bool,
    bar: Option<ProgressBar>,
    /// By activity, then host.
    running: BTreeMap<(String, String), Running>,
    log: Option<File>,
}

/// Hosts with the same thing to say at the same time share a line.
#[derive(Default)]
struct Lines(Vec<(String, Vec<String>)>);

impl Lines {
    fn add(&mut self, host: String, text: String) {
        match self.0.iter_mut().find(|(known, _)| *known == text) {
            Some((_, hosts)) => hosts.push(host),
            None => self.0.push((text, vec![host])),
        }
    }
}

fn elapsed(since: Instant) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_secs(since.elapsed().as_secs()))
}

fn first_line(text: &str) -> String {
    printable(text)
        .lines()
        .next()
        .unwrap_or_default()
        .chars()
        .take(LONGEST_LINE)
        .collect::<String>()
        .replace('\t', " ")
}

impl Display {
    fn print(&mut self, lines: Lines) {
        for (text, mut hosts) in lines.0 {
            hosts.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
            let seconds = self.began.elapsed().as_secs();
            let clock = if self.is_live {
                String::new()
            } else {
                format!("[{:02}:{:02}] ", seconds / 60, seconds % 60)
            };
            let line = format!("{clock}{} {text}", host_list(&hosts));
            let _ = self.log.as_mut().map(|log| writeln!(log, "{line}"));
            match &self.bar {
                Some(bar) => bar.println(line),
                None if IS_SILENT.load(Ordering::Relaxed) => {}
                None => drop(writeln!(std::io::stderr(), "{line}")),
            }
        }
    }

    fn take_events(&mut self) {
        let mut lines = Lines::default();
        while let Ok(Event { host, activity, kind }) = self.receiver.try_recv() {
            let (key, now) = ((activity, host), Instant::now());
            let fresh = Running {
                began: now,
                line: String::new(),
                due: now + ANNOUNCE_AFTER,
                printed: false,
            };
            match kind {
                EventKind::Started(text) => {
                    let began = self.running.get(&key).map_or(now, |running| running.began);
                    self.running.insert(key, Running { began, line: first_line(&text), ..fresh });
                }
                EventKind::Line(text) => {
                    let running = self.running.entry(key).or_insert(fresh);
                    let line = first_line(&text);
                    // A pipe is spared apt's list of downloads, and hears no line twice.
                    let is_noise =
                        ["Get:", "Hit:", "Ign:"].iter().any(|start| line.starts_with(start));
                    if line != running.line && (self.is_live || !is_noise) {
                        (running.line, running.printed) = (line, false);
                    }
                }
                EventKind::Ended(text) => {
                    let long = self
                        .running
                        .remove(&key)
                        .filter(|running| running.began.elapsed() > ANNOUNCE_AFTER);
                    let took = long
                        .map(|running| format!(" ({})", elapsed(running.began)))
                        .unwrap_or_default();
                    if let Some(text) = text {
                        lines.add(key.1, format!("{}: {}{took}", key.0, first_line(&text)));
                    }
                }
            }
        }
        self.print(lines);
    }

    fn refresh(&mut self) {
        if self.is_live {
            return self.draw();
        }
        let (now, mut lines) = (Instant::now(), Lines::default());
        for ((activity, host), running) in
            self.running.iter_mut().filter(|(_, running)| !running.printed && running.due <= now)
        {
            lines.add(
                host.clone(),
                format!("{activity}: {} ...", running.line.trim_end_matches(['.', ' '])),
            );
            (running.due, running.printed) = (now + REPEAT_AFTER, true);
        }
        self.print(lines);
    }

    fn draw(&mut self) {
        if self.running.is_empty() {
            return self.bar.take().iter().for_each(ProgressBar::finish_and_clear);
        }
        let width = usize::from(Term::stderr().size().1).saturating_sub(1).max(2);
        let all: Vec<_> = self.running.iter().collect();
        // With many hosts, each activity gets one line, from the host that has been at it longest.
        let share_a_line = all.len() > MAX_LIVE_LINES;
        let lines = all.chunk_by(|a, b| share_a_line && a.0.0 == b.0.0).filter_map(|group| {
            let ((activity, host), oldest) =
                group.iter().min_by_key(|(_, running)| running.began)?;
            let hosts = if group.len() == 1 {
                host.clone()
            } else {
                format!("{host} and {} more", group.len() - 1)
            };
            let line = format!("  {hosts} {activity} [{}] {}", elapsed(oldest.began), oldest.line);
            Some(truncate_str(&line, width, "…").into_owned())
        });
        let style = || ProgressStyle::with_template("{msg}").expect("the template is fixed");
        let bar = self.bar.get_or_insert_with(|| ProgressBar::no_length().with_style(style()));
        bar.set_message(lines.take(MAX_LIVE_LINES).collect::<Vec<_>>().join("\n"));
    }
}
