//! From bytes to lines, and from lines to records.

use std::borrow::Cow;
use std::io::{self, BufRead, Read};
use std::str::FromStr;

use regex::{Captures, Regex};

/// A longer line is read in pieces, so that a file without newlines can't fill the memory.
const LONGEST_LINE: u64 = 1 << 20;
const LONGEST_QUOTE: usize = 300;

/// A regular expression that is compiled once.
macro_rules! pattern {
    ($source:expr) => {{
        static PATTERN: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($source).expect("a valid pattern"));
        &*PATTERN
    }};
}
pub(super) use pattern;

pub fn each_line(mut input: impl BufRead, mut take: impl FnMut(&str)) -> io::Result<()> {
    let mut line = Vec::new();
    while input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? > 0 {
        take(&String::from_utf8_lossy(&line));
        line.clear();
    }
    Ok(())
}

/// Without colours and mpirun's tags, both of which can land inside a record, and without the
/// no-break spaces of a log that was copied from a web page.
pub fn plain(line: &str) -> Cow<'_, str> {
    let noise = pattern!(r"\x1b\[[0-9;?]*[A-Za-z]|\[[^\[\] ]*,[0-9]+\]<std(?:out|err)>:");
    match line.contains('\u{a0}') {
        true => noise.replace_all(line, "").replace('\u{a0}', " ").into(),
        false => noise.replace_all(line, ""),
    }
}

/// Cuts a line before each match of `starts`, as records get prefixed and glued together. The first
/// piece is whatever comes before them, and may be empty.
pub fn records<'a>(line: &'a str, starts: &'a Regex) -> impl Iterator<Item = &'a str> {
    let ends = starts.find_iter(line).map(|start| start.start()).chain([line.len()]);
    ends.scan(0, |from, to| Some(&line[std::mem::replace(from, to)..to]))
}

pub fn field<T: FromStr>(captures: &Captures, group: usize) -> Option<T> {
    captures.get(group)?.as_str().parse().ok()
}

/// Refuses infinity, which would pass every floor.
pub fn number(captures: &Captures, group: usize) -> Option<f64> {
    field(captures, group).filter(|value: &f64| value.is_finite())
}

/// Short enough to keep and to show.
pub fn quote(text: &str) -> String {
    let characters = text.trim().chars().take(LONGEST_QUOTE);
    characters.map(|character| if character.is_control() { ' ' } else { character }).collect()
}
