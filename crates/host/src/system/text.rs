//! Text files, and edits to them that give the same result when repeated.

use std::path::PathBuf;

use fabprov_model::error::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use super::files;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TextFile {
    pub path: PathBuf,
    /// `None` if there is no such file.
    pub content: Option<String>,
}

impl TextFile {
    pub fn read(path: impl Into<PathBuf>) -> Result<Self> {
        let path = path.into();
        let content = files::read(&path)?.map(String::from_utf8).transpose();
        let content = content.with_context(|| format!("{} is not UTF-8 text", path.display()))?;
        Ok(Self { path, content })
    }

    pub fn text(&self) -> &str {
        self.content.as_deref().unwrap_or_default()
    }
}

/// Adds lines at the end, never onto an unfinished last line.
pub fn append(text: &str, lines: &str) -> String {
    let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    format!("{text}{gap}{}\n", lines.strip_suffix('\n').unwrap_or(lines))
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// A name that is safe in a config file and can't be taken for an option.
pub fn is_plain_name(name: &str, punctuation: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

/// One word for a POSIX shell, whatever it holds.
pub fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-./:@+".contains(c);
    match !text.is_empty() && text.chars().all(is_plain) {
        true => text.to_owned(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Position {
    Top,
    #[default]
    Bottom,
}

/// Lines between two marker comments.
pub struct Block<'a> {
    pub name: &'a str,
    pub comment: &'a str,
    /// Where a new block goes. An existing one stays where it is.
    pub position: Position,
}

impl Block<'_> {
    /// The text of `file` with the block set to `content`, or removed.
    pub fn set(&self, file: &TextFile, content: Option<&str>) -> Result<String> {
        let [begin, end] =
            ["BEGIN", "END"].map(|word| format!("{} {word} fabprov {}", self.comment, self.name));
        if content
            .is_some_and(|text| text.lines().any(|line| [&*begin, &*end].contains(&line.trim())))
        {
            return Err(Error::new("the block's content holds its own marker line"));
        }
        let block = content.map_or_else(String::new, |text| append(&append(&begin, text), &end));
        let lines: Vec<_> = file.text().split_inclusive('\n').collect();
        let find = |marker: &str| -> Vec<_> {
            (0..lines.len()).filter(|&at| lines[at].trim() == marker).collect()
        };
        Ok(match (&find(&begin)[..], &find(&end)[..], self.position) {
            (&[first], &[last], _) if first < last => {
                lines[..first].concat() + &block + &lines[last + 1..].concat()
            }
            ([], [], _) if content.is_none() => file.text().to_owned(),
            ([], [], Position::Bottom) => append(file.text(), &block),
            ([], [], Position::Top) => match lines.first().filter(|line| line.starts_with("#!")) {
                Some(interpreter) => append(interpreter, &block) + &lines[1..].concat(),
                None => block + file.text(),
            },
            _ => {
                return Err(Error::new(format!(
                    "{} has unpaired or repeated markers for the block {:?}",
                    file.path.display(),
                    self.name
                ))
                .hint(format!("leave one `{begin}` line, followed by one `{end}` line")));
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(text: &str, content: Option<&str>, position: Position) -> Result<String> {
        let file = TextFile { path: "f".into(), content: Some(text.into()) };
        Block { name: "x", comment: "#", position }.set(&file, content)
    }

    #[test]
    fn a_block_is_added_replaced_and_removed() {
        let added = set("keep", Some("a\nb"), Position::Bottom).unwrap();
        assert_eq!(added, "keep\n# BEGIN fabprov x\na\nb\n# END fabprov x\n");
        let replaced = set(&format!("{added}tail\n"), Some("c\n"), Position::Top).unwrap();
        assert_eq!(replaced, "keep\n# BEGIN fabprov x\nc\n# END fabprov x\ntail\n");
        assert_eq!(set(&replaced, None, Position::Top).unwrap(), "keep\ntail\n");
    }

    #[test]
    fn a_lost_end_marker_does_not_eat_the_file() {
        assert!(set("# BEGIN fabprov x\nmine\n", Some("a"), Position::Bottom).is_err());
    }

    #[test]
    fn setting_a_block_twice_changes_nothing_more() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["a", "\n", "\r\n", " ", "#", "#!", "é"];
        let mut text = || {
            (0..random.usize(..8)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>()
        };
        for position in [Position::Top, Position::Bottom].repeat(300) {
            let content = text();
            let once = set(&text(), Some(&content), position).unwrap();
            assert_eq!(set(&once, Some(&content), position).unwrap(), once);
        }
    }

    #[test]
    fn a_real_shell_reads_back_every_word() {
        let mut random = fastrand::Rng::with_seed(2);
        let alphabet: Vec<char> = "a '\"\\$`;&|<>*?~#=!(){},\n\té".chars().collect();
        let words: Vec<String> = (0..500)
            .map(|_| {
                (0..random.usize(..6)).map(|_| alphabet[random.usize(..alphabet.len())]).collect()
            })
            .collect();
        let quoted: Vec<_> = words.iter().map(|word| shell_word(word)).collect();
        let script = format!("printf '%s\\0' {}", quoted.join(" "));
        let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), words.join("\0") + "\0");
    }
}
