//! One entry of `packages`.

use pep440_rs::{Version, VersionSpecifiers};
use serde::{Deserialize, Serialize};

use crate::system::python::{Distribution, normalise};
use crate::system::text::is_plain_name;

/// `name[extras]specifiers`, `name @ url`, or the path or URL of a wheel.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Requirement {
    pub text: String,
    pub name: String,
    wanted: Wanted,
}

#[derive(Clone, Debug)]
enum Wanted {
    Versions(VersionSpecifiers),
    Url(String),
}

impl From<Requirement> for String {
    fn from(requirement: Requirement) -> Self {
        requirement.text
    }
}

impl TryFrom<String> for Requirement {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (name, wanted) = parse(text.trim()).ok_or_else(|| {
            format!("{text:?} is not one requirement, such as `numpy>=2`, `name @ URL` or the full path of a wheel")
        })?;
        Ok(Self { name: normalise(name), wanted, text: text.trim().into() })
    }
}

fn parse(text: &str) -> Option<(&str, Wanted)> {
    if text.ends_with(".whl") && !text.starts_with('-') && !text.contains('@') {
        let mut parts = text.rsplit_once('/')?.1.split('-');
        let (name, version) = (parts.next()?, parts.next()?.replace("%2B", "+"));
        return Some((name, Wanted::Versions(format!("=={version}").parse().ok()?)));
    }
    let (name, rest) =
        text.split_at(text.find(['[', ' ', '@', '=', '<', '>', '!', '~']).unwrap_or(text.len()));
    let rest = if rest.starts_with('[') { rest.split_once(']')?.1 } else { rest }.trim();
    let wanted = match rest.strip_prefix('@') {
        Some(url) => Wanted::Url(url.trim().into()),
        None => Wanted::Versions(rest.parse().ok()?),
    };
    is_plain_name(name, "-_.").then_some((name, wanted))
}

/// `cu128` is CUDA 12.8.
pub fn cuda_of_label(label: &str) -> Option<String> {
    let number: u32 = label.strip_prefix("cu")?.parse().ok()?;
    Some(format!("{}.{}", number / 10, number % 10))
}

impl Requirement {
    /// The CUDA that its label names, as in `torch==2.10.0+cu128`.
    pub fn cuda(&self) -> Option<String> {
        let Wanted::Versions(specifiers) = &self.wanted else { return None };
        specifiers
            .iter()
            .find_map(|specifier| cuda_of_label(&specifier.version().local().first()?.to_string()))
    }

    pub fn is_met_by(&self, installed: &Distribution) -> bool {
        let specifiers = match &self.wanted {
            Wanted::Url(url) => return installed.url.as_deref() == url.split('#').next(),
            Wanted::Versions(specifiers) => specifiers,
        };
        // PyPI's torch has no label, but is the same build as the one that has.
        let label = installed.cuda.as_ref().filter(|_| !installed.version.contains('+'));
        let labelled =
            label.map(|cuda| format!("{}+cu{}", installed.version, cuda.replace('.', "")));
        let version = labelled.as_ref().unwrap_or(&installed.version).parse::<Version>();
        specifiers.is_empty() || version.is_ok_and(|version| specifiers.contains(&version))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requirements_are_judged_as_pep_440_says() {
        for (text, version, cuda, met) in [
            ("NumPy", "2.1", None, true),
            ("a[x,y] >=1.2, <2", "1.10", None, true),
            ("a~=1.2", "2.0", None, false),
            ("/w/a_b-1.0-py3-none-any.whl", "1.0", None, true),
            ("torch==2.10.0", "2.10.0+cu130", Some("13.0"), true),
            ("torch==2.10.0+cu128", "2.10.0+cu130", Some("13.0"), false),
            ("torch==2.10.0+cu128", "2.10.0", Some("12.8"), true),
            ("torch==2.10.0+cu128", "2.10.0", Some("13.0"), false),
        ] {
            let installed = Distribution {
                version: version.into(),
                cuda: cuda.map(String::from),
                ..Distribution::default()
            };
            assert_eq!(
                Requirement::try_from(text.to_owned()).unwrap().is_met_by(&installed),
                met,
                "{text} {version}"
            );
        }
    }

    #[test]
    fn options_and_lists_are_refused() {
        for text in ["--pre", "-r x.txt", "torch numpy", "a=1", "git+https://x.example/a", ""] {
            assert!(Requirement::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
