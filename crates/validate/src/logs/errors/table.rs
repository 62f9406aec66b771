//! The messages that are known. To teach the reader another, add an entry to a file in `known/`.

use std::sync::{LazyLock, OnceLock};

use regex::bytes::{Regex, RegexBuilder, RegexSet, RegexSetBuilder};
use serde::{Deserialize, Deserializer, de};

use crate::results::{Code, codes};

/// The most telling first: a line counts for the first entry that it matches.
const FILES: [&str; 7] = [
    include_str!("known/deepep.toml"),
    include_str!("known/build.toml"),
    include_str!("known/nvshmem.toml"),
    include_str!("known/cuda.toml"),
    include_str!("known/nccl.toml"),
    include_str!("known/launchers.toml"),
    include_str!("known/general.toml"),
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// It says what went wrong.
    #[default]
    Cause,
    /// An error whose cause is not known. It is quoted, and nothing is made of it.
    Unknown,
    /// It comes of an error elsewhere.
    Consequence,
    /// It says only that something failed.
    Notice,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Message {
    #[serde(deserialize_with = "known_code")]
    pub code: Code,
    #[serde(default)]
    pub role: Role,
    /// The job does not survive it. Any other is only a warning in a run that ended well.
    #[serde(default)]
    pub fatal: bool,
    /// It is a cause when it comes first, and a consequence after another failure.
    #[serde(default)]
    pub may_follow: bool,
    /// Other programs print it too, so it means what the entry says only in the log of a job.
    #[serde(default)]
    pub is_general: bool,
    /// The ids of findings whose cause and fix it knows better.
    #[serde(default)]
    pub explains: Vec<String>,
    pattern: String,
    /// A line that the entry is for. A test reads each.
    #[cfg_attr(not(test), expect(dead_code))]
    example: String,
    cause: Option<String>,
    fix: Option<String>,
    #[serde(skip)]
    regex: OnceLock<Regex>,
}

fn known_code<'de, D: Deserializer<'de>>(input: D) -> Result<Code, D::Error> {
    let id = String::deserialize(input)?;
    codes::shared().find(|code| code.id() == id).ok_or_else(|| de::Error::custom("no such code"))
}

pub static MESSAGES: LazyLock<Vec<Message>> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct File {
        message: Vec<Message>,
    }
    FILES
        .iter()
        .flat_map(|text| toml::from_str::<File>(text).expect("a valid table").message)
        .collect()
});

/// The places in the table of the entries that a line matches.
pub fn matches(line: &str) -> Vec<usize> {
    static ALL: LazyLock<RegexSet> = LazyLock::new(|| {
        let patterns = MESSAGES.iter().map(|message| &message.pattern);
        RegexSetBuilder::new(patterns).unicode(false).build().expect("valid patterns")
    });
    if ALL.is_match(line.as_bytes()) {
        ALL.matches(line.as_bytes()).into_iter().collect()
    } else {
        Vec::new()
    }
}

impl Message {
    pub fn start_in(&self, line: &str) -> Option<usize> {
        let build = || RegexBuilder::new(&self.pattern).unicode(false).build();
        let regex = self.regex.get_or_init(|| build().expect("a valid pattern"));
        regex.find(line.as_bytes()).map(|found| found.start())
    }

    /// The entry's own cause and fix.
    pub fn own_advice(&self) -> Option<(&str, &str)> {
        self.cause.as_deref().zip(self.fix.as_deref())
    }

    pub fn advice(&self) -> (&str, &str) {
        self.own_advice().unwrap_or(self.code.advice())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_example_counts_for_its_own_entry() {
        for (place, message) in MESSAGES.iter().enumerate() {
            assert_eq!(matches(&message.example).first(), Some(&place), "{}", message.example);
            assert_eq!(message.cause.is_some(), message.fix.is_some(), "{}", message.example);
            let is_known = |id: &String| codes::shared().any(|code| code.id() == id);
            assert!(message.explains.iter().all(is_known), "{}", message.example);
        }
    }
}
