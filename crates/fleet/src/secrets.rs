//! The values that must never be shown or stored. Everything that leaves the controller as text
//! passes through here.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::sync::LazyLock;

use fabprov_host::system::text::shell_word;
use parking_lot::RwLock;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

const MASK: &str = "********";
/// A shorter part of a secret, such as a lone brace, would mask much and protect nothing.
const SHORTEST_PART: usize = 4;
/// Any piece of a secret that is this long is masked, for output that was cut or wrapped.
const PIECE: usize = 16;
/// A shorter secret turns up by chance in versions and numbers, so in JSON only prose loses it.
const SHORTEST_IN_DATA: usize = 6;

/// Keys of JSON whose values are fabprov's own words, or names from the inventory. A run could not
/// be read back if they were masked.
const STRUCTURAL_KEYS: [&str; 28] = [
    "basis",
    "check",
    "code",
    "command",
    "ending",
    "host",
    "hosts",
    "kind",
    "may_reboot",
    "memory",
    "metric",
    "name",
    "operation",
    "port",
    "registration",
    "result",
    "section",
    "severity",
    "started",
    "state",
    "status",
    "suite",
    "suites",
    "tests",
    "verdict",
    "verdicts",
    "version",
    "will_reboot",
];
/// Keys whose values are prose, or a program's output, even if they are one word.
const PROSE_KEYS: [&str; 10] = [
    "diff", "evidence", "hint", "message", "notes", "output", "reason", "stderr", "stdout", "text",
];

static SECRETS: LazyLock<RwLock<Secrets>> = LazyLock::new(RwLock::default);

#[derive(Default)]
struct Secrets {
    spellings: BTreeSet<String>,
    pieces: HashSet<[u8; PIECE]>,
}

/// Each run of [`PIECE`] bytes that holds no space, with its offset.
fn pieces(text: &str) -> impl Iterator<Item = (usize, &[u8])> {
    let mut next = 0;
    text.as_bytes().split(u8::is_ascii_whitespace).flat_map(move |word| {
        let start = next;
        next += word.len() + 1;
        (start..).zip(word.windows(PIECE))
    })
}

impl Secrets {
    fn add(&mut self, secret: &str) {
        let inside_quotes = |quoted: String| quoted[1..quoted.len() - 1].to_owned();
        let whole = [
            secret.to_owned(),
            inside_quotes(format!("{secret:?}")),
            inside_quotes(Value::from(secret).to_string()),
            shell_word(secret).trim_matches('\'').to_owned(),
            utf8_percent_encode(secret, NON_ALPHANUMERIC).to_string(),
        ];
        // A diff shows a file line by line.
        let lines = secret.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_PART);
        for spelling in whole.into_iter().chain(lines.map(String::from)) {
            // A row of dashes is in many texts.
            let telling = pieces(&spelling).map(|(_, piece)| piece).filter(|piece| {
                piece.iter().filter(|byte| byte.is_ascii_punctuation()).count() <= PIECE / 2
            });
            self.pieces.extend(telling.filter_map(|piece| <[u8; PIECE]>::try_from(piece).ok()));
            if !spelling.is_empty() {
                self.spellings.insert(spelling);
            }
        }
    }

    /// Where `text` holds secrets of at least `shortest` bytes: in order, with overlaps joined.
    fn find(&self, text: &str, shortest: usize) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        for spelling in self.spellings.iter().filter(|spelling| spelling.len() >= shortest) {
            found.extend(text.match_indices(spelling).map(|(at, _)| at..at + spelling.len()));
        }
        if !self.pieces.is_empty() {
            for (at, _) in pieces(text).filter(|(_, piece)| self.pieces.contains(*piece)) {
                let start = (0..=at).rfind(|&at| text.is_char_boundary(at));
                let end = (at + PIECE..text.len()).find(|&at| text.is_char_boundary(at));
                found.push(start.unwrap_or(0)..end.unwrap_or(text.len()));
            }
        }
        found.sort_by_key(|range| range.start);
        found.dedup_by(|next, last| {
            let overlaps = next.start < last.end;
            if overlaps {
                last.end = last.end.max(next.end);
            }
            overlaps
        });
        found
    }

    /// What is left of `text` before, between and after its secrets.
    fn split<'a>(&self, text: &'a str, shortest: usize) -> Vec<&'a str> {
        let (mut parts, mut from) = (Vec::new(), 0);
        for range in self.find(text, shortest) {
            parts.push(&text[from..range.start]);
            from = range.end;
        }
        parts.push(&text[from..]);
        parts
    }

    fn mask(&self, text: &str, shortest: usize) -> String {
        // Colour codes can stand inside a secret, as `grep --color` puts them.
        if !self.spellings.is_empty() && text.contains(['\x1b', '\u{9b}']) {
            let plain = console::strip_ansi_codes(text);
            if let parts @ [_, _, ..] = &self.split(&plain, shortest)[..] {
                return parts.join(MASK);
            }
        }
        self.split(text, shortest).join(MASK)
    }

    fn mask_json(&self, key: &str, value: &mut Value) {
        match value {
            Value::String(_) if STRUCTURAL_KEYS.contains(&key) => {}
            Value::String(text) => {
                let is_prose = PROSE_KEYS.contains(&key) || text.contains(char::is_whitespace);
                *text = self.mask(text, if is_prose { 0 } else { SHORTEST_IN_DATA });
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_json(key, item)),
            // Its keys are the names of hosts.
            Value::Object(_) if key == "verdicts" => {}
            Value::Object(fields) => {
                fields.iter_mut().for_each(|(key, value)| self.mask_json(key, value))
            }
            _ => {}
        }
    }

    fn add_differences(&mut self, real: &str, decoy: &str) {
        let unchanged: HashSet<_> = decoy.lines().collect();
        for (line, other) in real.lines().zip(decoy.lines().chain(std::iter::repeat(""))) {
            if unchanged.contains(line) {
                continue;
            }
            for part in self.split(without_common_ends(line, other), SHORTEST_PART) {
                if part.trim().len() >= SHORTEST_PART && !other.contains(part) {
                    self.add(part.trim());
                }
            }
        }
    }
}

fn without_common_ends<'a>(text: &'a str, other: &str) -> &'a str {
    fn common_bytes(pairs: impl Iterator<Item = (char, char)>) -> usize {
        pairs.take_while(|(own, other)| own == other).map(|(own, _)| own.len_utf8()).sum()
    }
    let start = common_bytes(text.chars().zip(other.chars()));
    let (text, other) = (&text[start..], &other[start..]);
    &text[..text.len() - common_bytes(text.chars().rev().zip(other.chars().rev()))]
}

pub fn add(secret: &str) {
    SECRETS.write().add(secret);
}

/// Text with the punctuation of `secret`, so that filters take it, and with nothing else of it.
pub fn decoy(secret: &str) -> String {
    let other = |c: char| match c {
        '7' => '8',
        '0'..='9' => '7',
        'q' | 'Q' => 'z',
        _ if c.is_alphanumeric() => 'q',
        _ => c,
    };
    let edge = if secret.starts_with(['1']) || secret.ends_with(['1']) { '2' } else { '1' };
    format!("{edge}{}{edge}", secret.chars().map(other).collect::<String>())
}

/// Masks whatever a template has made of a secret, by any filter. `real` is its text, and `decoy`
/// its text with a [`decoy`] for each secret.
pub fn add_differences(real: &str, decoy: &str) {
    SECRETS.write().add_differences(real, decoy);
}

pub fn mask(text: &str) -> String {
    SECRETS.read().mask(text, 0)
}

/// Only free text is masked, so the document can be read back.
pub fn to_masked_json(value: &impl serde::Serialize, pretty: bool) -> serde_json::Result<String> {
    fn encode(value: &impl serde::Serialize, pretty: bool) -> serde_json::Result<String> {
        if pretty { serde_json::to_string_pretty(value) } else { serde_json::to_string(value) }
    }
    if SECRETS.read().spellings.is_empty() {
        return encode(value, pretty);
    }
    let mut tree = serde_json::to_value(value)?;
    SECRETS.read().mask_json("", &mut tree);
    encode(&tree, pretty)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn knowing(values: &[&str]) -> Secrets {
        let mut secrets = Secrets::default();
        values.iter().for_each(|value| secrets.add(value));
        secrets
    }

    #[test]
    fn a_secret_is_found_when_coloured_cut_or_overlapped() {
        let secrets = knowing(&["hf_PLAINSECRETVALUE123456", "abcd", "cdef"]);
        for (text, masked) in [
            ("a hf_\x1b[01;31m\x1b[KPLAIN\x1b[m\x1b[KSECRETVALUE123456 b", "a ******** b"),
            ("INSECRETVALUE123456\nhf_PLAINSECRETVA", "********\n********"),
            ("abcdef", "********"),
            ("\x1b[1mno secret\x1b[0m", "\x1b[1mno secret\x1b[0m"),
        ] {
            assert_eq!(secrets.mask(text, 0), masked);
        }
    }

    #[test]
    fn no_long_piece_of_a_secret_survives_any_cut() {
        let mut random = fastrand::Rng::with_seed(3);
        let alphabet = ['a', 'B', '3', 'é', 'è', '€', 'x'];
        for _ in 0..200 {
            let secret: Vec<_> = (0..60).map(|_| alphabet[random.usize(..7)]).collect();
            let start = random.usize(..30);
            let piece: String = secret[start..start + random.usize(PIECE..30)].iter().collect();
            let secrets = knowing(&[&secret.iter().collect::<String>()]);
            assert_eq!(secrets.mask(&format!("<{piece}>"), 0), "<********>");
        }
    }
}
