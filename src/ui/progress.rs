//! Draws events on stderr: live lines on a terminal, plain ones in a pipe.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinHandle;

use super::text::{host_list, printable};
use crate::events::{Event, EventKind, Events};

const TICK: Duration = Duration::from_millis(100);
const MAX_LIVE_LINES: usize = 12;
/// A step that is over sooner never needs to say that it began.
const ANNOUNCE_AFTER: Duration = Duration::from_secs(1);
/// How often a pipe hears from a long step.
const REPEAT_AFTER: Duration = Duration::from_secs(20);

/// Runs `work` with somewhere to send its events, and clears the live lines afterwards.
pub async fn showing<T>(work: impl AsyncFnOnce(&Events) -> T) -> T {
    let (events, receiver) = Events::channel();
    let drawing: JoinHandle<()> = tokio::spawn(draw(receiver));
    let result = work(&events).await;
    drop(events);
    let _ = tokio::time::timeout(Duration::from_secs(1), drawing).await;
    result
}

struct Running {
    began: Instant,
    line: String,
    /// When to print `line` in a pipe, unless it has been.
    due: Instant,
    printed: bool,
}

struct Display {
    /// `None` in a pipe.
    live: Option<ProgressBar>,
    /// By activity, then host.
    running: BTreeMap<(String, String), Running>,
}

async fn draw(mut events: UnboundedReceiver<Event>) {
    let live = console::Term::stderr().is_term().then(|| {
        ProgressBar::no_length()
            .with_style(ProgressStyle::with_template("{msg}").expect("the template is fixed"))
    });
    let mut display = Display { live, running: BTreeMap::new() };
    let mut ticks = tokio::time::interval(TICK);
    loop {
        tokio::select! {
            event = events.recv() => match event {
                Some(event) => display.take(event),
                None => break,
            },
            _ = ticks.tick() => display.refresh(),
        }
    }
    display.live.iter().for_each(ProgressBar::finish_and_clear);
}

fn print(line: &str) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

fn elapsed(since: Instant) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_secs(since.elapsed().as_secs()))
}

impl Display {
    fn take(&mut self, Event { host, activity, kind }: Event) {
        let first_line = |text: &str| printable(text).lines().next().unwrap_or_default().to_owned();
        let key = (activity, host);
        let now = Instant::now();
        match kind {
            EventKind::Started(text) => {
                let began = self.running.get(&key).map_or(now, |running| running.began);
                self.running.insert(
                    key,
                    Running {
                        began,
                        line: first_line(&text),
                        due: now + ANNOUNCE_AFTER,
                        printed: false,
                    },
                );
            }
            EventKind::Line(text) => {
                let fresh = Running {
                    began: now,
                    line: String::new(),
                    due: now + ANNOUNCE_AFTER,
                    printed: false,
                };
                let running = self.running.entry(key).or_insert(fresh);
                (running.line, running.printed) = (first_line(&text), false);
            }
            EventKind::Ended(text) => {
                let long = self
                    .running
                    .remove(&key)
                    .filter(|running| running.began.elapsed() > ANNOUNCE_AFTER);
                let Some(text) = text else { return };
                let took = long
                    .map(|running| format!(" ({})", elapsed(running.began)))
                    .unwrap_or_default();
                let line = format!("{} {}: {}{took}", key.1, key.0, first_line(&text));
                match &self.live {
                    Some(bar) => bar.println(line),
                    None => print(&line),
                }
            }
        }
    }

    fn refresh(&mut self) {
        let Some(bar) = &self.live else {
            let now = Instant::now();
            for ((activity, host), running) in self
                .running
                .iter_mut()
                .filter(|(_, running)| !running.printed && running.due <= now)
            {
                print(&format!("{host} {activity}: {} ...", running.line));
                (running.due, running.printed) = (now + REPEAT_AFTER, true);
            }
            return;
        };
        let all: Vec<_> = self.running.iter().collect();
        // With many hosts, each activity gets one line, from the host that has been at it longest.
        let share_a_line = all.len() > MAX_LIVE_LINES;
        let lines = all.chunk_by(|a, b| share_a_line && a.0.0 == b.0.0).filter_map(|group| {
            let ((activity, _), oldest) = group.iter().min_by_key(|(_, running)| running.began)?;
            let hosts = host_list(&group.iter().map(|((_, host), _)| host).collect::<Vec<_>>());
            let line = format!(
                "  {} {activity} [{}] {}",
                console::truncate_str(&hosts, 30, "…"),
                elapsed(oldest.began),
                oldest.line.replace('\t', " ")
            );
            let width = usize::from(console::Term::stderr().size().1).saturating_sub(1).max(2);
            Some(console::truncate_str(&line, width, "…").into_owned())
        });
        bar.set_message(lines.take(MAX_LIVE_LINES).collect::<Vec<_>>().join("\n"));
    }
}
