//! What a job printed: read as it comes, and kept for the stored run.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::logs::Reader;

/// With NCCL_DEBUG=INFO a large job prints gigabytes. All of it is judged.
const KEPT_BYTES: usize = 32 << 20;
const LAST_LINES: usize = 10;

#[derive(Default)]
pub struct Output {
    pub reader: Reader,
    pub text: String,
    pub last_line: String,
}

impl Output {
    pub fn line(&mut self, line: String) {
        self.reader.line(&line);
        if self.text.len() < KEPT_BYTES {
            self.text.extend([&line, "\n"]);
            if self.text.len() >= KEPT_BYTES {
                self.text += "[fabprov kept no more]\n";
            }
        }
        self.last_line = line;
    }

    pub fn ending(&self) -> Option<String> {
        let mut lines: Vec<_> = self.text.lines().rev().take(LAST_LINES).collect();
        lines.reverse();
        Some(lines.join("\n")).filter(|text| !text.trim().is_empty())
    }
}

/// Only the text is stored. Where that was cut, reading it again gives a log that is cut short.
impl Serialize for Output {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.serialize_str(&self.text)
    }
}

impl<'de> Deserialize<'de> for Output {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let mut output = Self::default();
        String::deserialize(input)?.lines().for_each(|line| output.line(line.to_owned()));
        Ok(output)
    }
}
