//! The repositories that a host's apt already has, in either of its two formats.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::system::{files, read_value};

pub const FOLDER: &str = "/etc/apt/sources.list.d";

/// One suite of one repository.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub file: PathBuf,
    url: String,
    suite: String,
    pub components: Vec<String>,
    pub signed_by: Option<String>,
}

/// apt takes `http` and `https` at one address to be the same repository.
fn address(url: &str) -> String {
    expanded(url.split_once("://").map_or(url, |(_, rest)| rest).trim_end_matches('/'))
}

/// NVIDIA's list for the container toolkit has this variable of apt's.
fn expanded(text: &str) -> String {
    text.replace("$(ARCH)", if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" })
}

impl Source {
    pub fn is(&self, url: &str, suite: &str) -> bool {
        let plain = |suite: &str| expanded(suite.trim_start_matches(['.', '/']));
        address(&self.url) == address(url) && plain(&self.suite) == plain(suite)
    }
}

pub fn of_host() -> Vec<Source> {
    let mut sources = Vec::new();
    for path in std::iter::once("/etc/apt/sources.list".into()).chain(files::list(FOLDER)) {
        let text = read_value(&path).unwrap_or_default();
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("list") => sources.extend(text.lines().filter_map(|line| parse_line(line, &path))),
            Some("sources") => sources.extend(parse_stanzas(&text, &path)),
            _ => {}
        }
    }
    sources
}

/// `deb [OPTIONS] URL SUITE COMPONENT...`
fn parse_line(line: &str, file: &Path) -> Option<Source> {
    let line = line.split('#').next()?.trim();
    let rest = line.split_once(char::is_whitespace).filter(|(kind, _)| *kind == "deb")?.1.trim();
    let (options, rest) =
        rest.strip_prefix('[').and_then(|rest| rest.split_once(']')).unwrap_or(("", rest));
    let signed_by = options.split_whitespace().find_map(|option| option.strip_prefix("signed-by="));
    let mut words = rest.split_whitespace().map(String::from);
    Some(Source {
        file: file.into(),
        url: words.next()?,
        suite: words.next()?,
        components: words.collect(),
        signed_by: signed_by.map(String::from),
    })
}

fn parse_stanzas(text: &str, file: &Path) -> Vec<Source> {
    let lines: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
    let mut sources = Vec::new();
    for stanza in lines.split(|line| line.trim().is_empty()) {
        let mut fields = BTreeMap::<String, String>::new();
        let mut name = String::new();
        for line in stanza {
            match line.split_once(':').filter(|_| !line.starts_with([' ', '\t'])) {
                Some((field, value)) => {
                    name = field.to_ascii_lowercase();
                    fields.insert(name.clone(), value.trim().into());
                }
                None => *fields.entry(name.clone()).or_default() += &format!("\n{line}"),
            }
        }
        let words = |field: &str| fields.get(field).map_or("", String::as_str).split_whitespace();
        let is_off = words("enabled").any(|word| ["no", "false"].contains(&word));
        if is_off || !words("types").any(|kind| kind == "deb") {
            continue;
        }
        for url in words("uris") {
            sources.extend(words("suites").map(|suite| Source {
                file: file.into(),
                url: url.into(),
                suite: suite.into(),
                components: words("components").map(String::from).collect(),
                signed_by: fields.get("signed-by").cloned(),
            }));
        }
    }
    sources
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_formats_give_the_same_source() {
        let file = Path::new("file");
        let line = "deb [arch=amd64 signed-by=/k.gpg] https://a.example/apt/ stable main # mine";
        let stanzas = "# off\nTypes: deb\nURIs: http://b.example\nSuites: x\nEnabled: no\n\n\
            types: deb-src deb\nURIs: https://a.example/apt/\nSuites:\n stable\n\
            Components: main\nSigned-By: /k.gpg\n";
        let source = parse_line(line, file).unwrap();
        assert!(source.is("http://a.example/apt", "stable"));
        assert_eq!(parse_stanzas(stanzas, file), [source]);
        let by_architecture = parse_line("deb https://a.example/$(ARCH) /", file).unwrap();
        let is_for = |name: &str| by_architecture.is(&format!("https://a.example/{name}"), "/");
        assert_ne!(is_for("amd64"), is_for("arm64"));
        assert_eq!(parse_line("# deb https://a.example /", file), None);
        assert!(
            parse_line("deb https://a.example ./", file).unwrap().is("https://a.example/", "/")
        );
    }
}
