//! Kernel module options: what modprobe.d asks for, and what the loaded module has.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fabprov_model::error::Result;

use super::text::TextFile;
use super::{files, read_value};

/// In order of precedence: a file hides any of the same name in a later folder.
pub const CONFIG_FOLDERS: [&str; 5] = [
    "/etc/modprobe.d",
    "/run/modprobe.d",
    "/usr/local/lib/modprobe.d",
    "/usr/lib/modprobe.d",
    "/lib/modprobe.d",
];

/// NVIDIA's one option that is itself a list of settings, as in `A=1;B=2`.
pub const DWORDS: &str = "NVreg_RegistryDwords";

pub type Options = BTreeMap<String, String>;

/// The kernel takes `-` and `_` in module and option names to be the same.
pub fn canonical(name: &str) -> String {
    name.replace('-', "_")
}

/// The files that modprobe reads, in the order that it reads them.
pub struct Config(pub Vec<TextFile>);

impl Config {
    pub fn of_host() -> Self {
        Self::new(CONFIG_FOLDERS.iter().flat_map(files::list).map(|path| {
            // Unreadable, or a link to /dev/null: it sets nothing, but still hides its namesakes.
            let bytes = std::fs::read(&path).unwrap_or_default();
            TextFile { path, content: Some(String::from_utf8_lossy(&bytes).into_owned()) }
        }))
    }

    /// Of two files with one path, the later counts.
    pub fn new(files: impl IntoIterator<Item = TextFile>) -> Self {
        let mut by_name: BTreeMap<String, (usize, TextFile)> = BTreeMap::new();
        for file in files {
            let name = files::name_of(&file.path);
            let folder = files::parent_of(&file.path);
            let rank = CONFIG_FOLDERS.iter().position(|known| folder == Path::new(known));
            if let Some(rank) = rank
                && name.ends_with(".conf")
                && by_name.get(&name).is_none_or(|(best, _)| rank <= *best)
            {
                by_name.insert(name, (rank, file));
            }
        }
        Self(by_name.into_values().map(|(_, file)| file).collect())
    }

    /// Every setting for `module` in reading order, with its file.
    pub fn settings(&self, module: &str) -> Vec<(&Path, String, String)> {
        let mut settings = Vec::new();
        for file in &self.0 {
            for line in logical_lines(file.text()) {
                for word in option_words(line, module).unwrap_or_default() {
                    let (name, value) = split_option(&word);
                    settings.push((file.path.as_path(), name, value));
                }
            }
        }
        settings
    }

    pub fn blacklists(&self, module: &str) -> bool {
        let wanted = ["blacklist".to_owned(), canonical(module)];
        let mut lines = self.0.iter().flat_map(|file| file.text().lines());
        lines.any(|line| line.split_whitespace().map(canonical).eq(wanted.clone()))
    }

    /// What the module would get: of an option set twice, the last value.
    pub fn effective(&self, module: &str) -> Options {
        self.settings(module).into_iter().map(|(_, name, value)| (name, value)).collect()
    }

    /// `declared`, with the registry keys of every file merged in behind the declared ones.
    pub fn merged(&self, module: &str, declared: &Options) -> Options {
        let mut merged = declared.clone();
        if let Some(value) = merged.get_mut(DWORDS) {
            let settings = self.settings(module);
            let others = settings.iter().rev().filter(|(_, name, _)| name == DWORDS);
            let mut keys = dwords(value);
            for (key, value) in others.flat_map(|(_, _, value)| dwords(value)) {
                if !keys.iter().any(|(known, _)| known.eq_ignore_ascii_case(&key)) {
                    keys.push((key, value));
                }
            }
            *value = keys.iter().map(|(key, value)| format!("{key}={value};")).collect();
        }
        merged
    }
}

/// Lines with their endings; one that ends in a backslash continues on the next.
pub fn logical_lines(text: &str) -> Vec<&str> {
    let (mut lines, mut start, mut end) = (Vec::new(), 0, 0);
    for line in text.split_inclusive('\n') {
        end += line.len();
        if !line.ends_with("\\\n") || end == text.len() {
            lines.push(&text[start..end]);
            start = end;
        }
    }
    lines
}

/// The words after `options MODULE`, as written; `None` for any other line.
pub fn option_words(line: &str, module: &str) -> Option<Vec<String>> {
    let mut quoted = false;
    let line = line.replace("\\\n", "");
    let words = line.split(|c: char| {
        quoted ^= c == '"';
        c.is_whitespace() && !quoted
    });
    let mut words = words.filter(|word| !word.is_empty());
    (words.next()? == "options" && canonical(words.next()?) == canonical(module))
        .then(|| words.map(String::from).collect())
}

pub fn split_option(word: &str) -> (String, String) {
    let word = word.replace('"', "");
    let (name, value) = word.split_once('=').unwrap_or((&word, "1"));
    (canonical(name), value.to_owned())
}

pub fn format_option(name: &str, value: &str) -> String {
    match value.is_empty() || value.contains([' ', ';']) {
        true => format!("{name}=\"{value}\""),
        false => format!("{name}={value}"),
    }
}

fn dwords(value: &str) -> Vec<(String, String)> {
    let pairs = value.split(';').filter_map(|pair| pair.split_once('='));
    pairs.map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned())).collect()
}

fn same_value(left: &str, right: &str) -> bool {
    let number = |text: &str| match text.to_ascii_lowercase().as_str() {
        "y" | "on" | "true" => Some(1),
        "n" | "off" | "false" => Some(0),
        text => match (text.strip_prefix("0x"), text.strip_prefix('0')) {
            (Some(hex), _) => i128::from_str_radix(hex, 16).ok(),
            (_, Some(octal)) if !octal.is_empty() => i128::from_str_radix(octal, 8).ok(),
            _ => text.parse().ok(),
        },
    };
    left == right || number(left).is_some_and(|value| number(right) == Some(value))
}

/// Compares meaning, not text. Registry keys beyond the wanted ones are fine.
pub fn satisfies(name: &str, actual: &str, wanted: &str) -> bool {
    if name != DWORDS {
        return same_value(actual, wanted);
    }
    let actual = dwords(actual);
    dwords(wanted).iter().all(|(key, wanted)| {
        let found = actual.iter().rfind(|(known, _)| known.eq_ignore_ascii_case(key));
        found.is_some_and(|(_, value)| same_value(value, wanted))
    })
}

/// The names of the `wanted` options that `actual` lacks.
pub fn unmet<'a>(wanted: &'a Options, actual: &Options) -> Vec<&'a str> {
    let is_met =
        |name: &str, value: &str| actual.get(name).is_some_and(|has| satisfies(name, has, value));
    wanted
        .iter()
        .filter(|(name, value)| !is_met(name, value))
        .map(|(name, _)| name.as_str())
        .collect()
}

pub fn parse_nvidia_params(text: &str) -> Options {
    let pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.map(|(name, value)| (name.trim().into(), value.trim().trim_matches('"').into())).collect()
}

/// The driver's parameters, without their `NVreg_` prefix.
pub fn nvidia_params() -> Option<Options> {
    read_value("/proc/driver/nvidia/params").map(|text| parse_nvidia_params(&text))
}

/// The options that the loaded module shows; `None` if it is not loaded.
pub fn live(module: &str) -> Option<Options> {
    let module = canonical(module);
    if let Some(params) = (module == "nvidia").then(nvidia_params).flatten() {
        return Some(
            params.into_iter().map(|(name, value)| (format!("NVreg_{name}"), value)).collect(),
        );
    }
    let folder = PathBuf::from("/sys/module").join(module);
    let read = |path: PathBuf| {
        let value = std::fs::read_to_string(&path).ok()?;
        Some((canonical(&files::name_of(&path)), value.trim().to_owned()))
    };
    folder
        .is_dir()
        .then(|| files::list(folder.join("parameters")).into_iter().filter_map(read).collect())
}

/// A reboot removes it.
fn replaced_marker(module: &str) -> PathBuf {
    Path::new("/run/fabprov/module-replaced").join(canonical(module))
}

/// Whether another build is installed than is loaded, which their versions need not show.
pub fn is_replaced(module: &str) -> bool {
    replaced_marker(module).exists()
}

pub fn set_replaced(module: &str, is_replaced: bool) -> Result<()> {
    let marker = replaced_marker(module);
    if is_replaced {
        files::replace(&marker, b"", &Default::default())
    } else {
        files::remove(&marker)
    }
}

pub fn loaded() -> Vec<String> {
    let table = read_value("/proc/modules").unwrap_or_default();
    let mut names: Vec<_> =
        table.lines().filter_map(|line| line.split(' ').next()).map(String::from).collect();
    names.sort();
    names
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn config(files: &[(&str, &str)]) -> Config {
        Config::new(
            files
                .iter()
                .map(|(path, text)| TextFile { path: path.into(), content: Some((*text).into()) }),
        )
    }

    #[test]
    fn files_are_read_as_modprobe_reads_them() {
        let config = config(&[
            (
                "/etc/modprobe.d/b.conf",
                "options my-mod x=2 \\\n  y=\"a b\"\n# options my_mod x=9\n",
            ),
            ("/usr/lib/modprobe.d/b.conf", "options my_mod hidden=1\n"),
            ("/usr/lib/modprobe.d/a.conf", "options my_mod x=1 flag\noptions other x=7\n"),
            ("/etc/modprobe.d/c.conf.bak", "options my_mod x=3\n"),
        ]);
        let expected = [("flag", "1"), ("x", "2"), ("y", "a b")]
            .map(|(name, value)| (name.into(), value.into()));
        assert_eq!(config.effective("my_mod"), Options::from(expected));
    }

    #[test]
    fn values_are_compared_by_meaning() {
        assert!(satisfies(DWORDS, "Other=2; PeerMappingOverride=0x1", "PeerMappingOverride=1;"));
        assert!(!satisfies(DWORDS, "PeerMappingOverride=0;", "PeerMappingOverride=1;"));
        assert!(!satisfies(DWORDS, "PeerMappingOverride=10", "PeerMappingOverride=1"));
        assert!(!satisfies(DWORDS, "", "PeerMappingOverride=1"));
        assert!(satisfies("flag", "Y", "1") && satisfies("mode", "438", "0666"));
        assert!(!satisfies("flag", "N", "1") && !satisfies("name", "a", "b"));
    }

    #[test]
    fn the_per_device_key_is_another_key() {
        let params = parse_nvidia_params(
            "RegistryDwords: \"\"\nRegistryDwordsPerDevice: \"pci=0000:01:00.0;A=1\"\n",
        );
        assert_eq!(params["RegistryDwords"], "");
    }
}
