//! Small pieces of terminal output.

use std::fmt::Write;

use console::style;

use crate::error::Error;

/// Text from a host or a file, with nothing left in it that a terminal would act on.
pub fn printable(text: &str) -> String {
    let harmless = |c: char| if c.is_control() && c != '\n' && c != '\t' { '\u{fffd}' } else { c };
    console::strip_ansi_codes(text)
        .replace("\r\n", "\n")
        .replace('\r', "\n")
        .chars()
        .map(harmless)
        .collect()
}

pub fn indent(text: &str, width: usize) -> String {
    text.lines()
        .map(|line| if line.is_empty() { "\n".into() } else { format!("{:width$}{line}\n", "") })
        .collect()
}

/// "1 host", "2 hosts"
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Names with runs folded into ranges, in the form that `--limit` takes: `gpu[01-03,07],login`.
pub fn host_list<S: AsRef<str>>(names: &[S]) -> String {
    let mut families: Vec<(&str, &str, Vec<&str>)> = Vec::new();
    for name in names.iter().map(AsRef::as_ref) {
        let end = name.rfind(|c: char| c.is_ascii_digit()).map_or(0, |digit| digit + 1);
        let stem = name[..end].trim_end_matches(|c: char| c.is_ascii_digit());
        let (number, suffix) = (&name[stem.len()..end], &name[end..]);
        match families
            .iter_mut()
            .find(|family| !number.is_empty() && (family.0, family.1) == (stem, suffix))
        {
            Some(family) => family.2.push(number),
            None => families.push((stem, suffix, vec![number])),
        }
    }
    let follows = |a: &&str, b: &&str| {
        a.parse::<u128>()
            .is_ok_and(|number| format!("{:01$}", number.saturating_add(1), a.len()) == *b)
    };
    let fold = |(stem, suffix, numbers): &(&str, &str, Vec<&str>)| match &numbers[..] {
        [only] => format!("{stem}{only}{suffix}"),
        _ => {
            let runs = numbers.chunk_by(follows).map(|run| {
                if run.len() == 1 {
                    run[0].into()
                } else {
                    format!("{}-{}", run[0], run[run.len() - 1])
                }
            });
            format!("{stem}[{}]{suffix}", runs.collect::<Vec<String>>().join(","))
        }
    };
    families.iter().map(fold).collect::<Vec<_>>().join(",")
}

/// The cause, the place, the program's output, and last what to try.
pub fn error(error: &Error) -> String {
    let details = error.details();
    let mut text = format!("{}\n", printable(&details.message));
    if let Some(place) = &details.location {
        let _ = writeln!(text, "  --> {}:{}:{}", printable(&place.file), place.line, place.column);
        let _ = writeln!(text, "   | {}", printable(&place.text));
    }
    for line in printable(details.output.as_deref().unwrap_or_default()).lines() {
        let _ = writeln!(text, "  | {line}");
    }
    if let Some(hint) = &details.hint {
        let _ = writeln!(
            text,
            "{} {}",
            style("hint:").cyan(),
            printable(hint).replace('\n', "\n      ")
        );
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_of_hosts_fold() {
        let names =
            ["gpu08", "gpu09", "gpu10", "gpu12", "login", "n9.example", "n10.example", "x1"];
        assert_eq!(host_list(&names), "gpu[08-10,12],login,n[9-10].example,x1");
    }

    #[test]
    fn a_host_cannot_drive_the_terminal() {
        assert!(!printable("a\x1b[2J\x1b]0;title\x07b\x08\u{9b}").contains(char::is_control));
    }
}
