//! One entry of `packages`.

use pep440_rs::{Operator, Version, VersionSpecifier, VersionSpecifiers};
use serde::{Deserialize, Serialize};

use crate::system::python::{Distribution, normalise};
use crate::system::text::is_plain_name;

/// `name[extras]specifiers`, `name @ url`, or the path or URL of a wheel.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Requirement {
    pub text: String,
    pub name: String,
    pub extras: Vec<String>,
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
        let (name, extras, wanted) = parse(text.trim()).ok_or_else(|| {
            format!("{text:?} is not one requirement, such as `numpy>=2`, `name @ URL` or the full path of a wheel")
        })?;
        let extras = extras.split(',').map(str::trim).filter(|extra| !extra.is_empty());
        let extras = extras.map(String::from).collect();
        Ok(Self { name: normalise(name), extras, wanted, text: text.trim().into() })
    }
}

/// The name, what stands in the brackets, and the rest.
fn parse(text: &str) -> Option<(&str, &str, Wanted)> {
    if text.ends_with(".whl") && !text.starts_with('-') && !text.contains('@') {
        let mut parts = text.rsplit_once('/')?.1.split('-');
        let (name, version) = (parts.next()?, parts.next()?.replace("%2B", "+"));
        return Some((name, "", Wanted::Versions(format!("=={version}").parse().ok()?)));
    }
    let (name, rest) =
        text.split_at(text.find(['[', ' ', '@', '=', '<', '>', '!', '~']).unwrap_or(text.len()));
    let (extras, rest) = match rest.trim_start().strip_prefix('[') {
        Some(rest) => rest.split_once(']')?,
        None => ("", rest),
    };
    let rest = rest.trim();
    let wanted = match rest.strip_prefix('@') {
        Some(url) => Wanted::Url(url.trim().into()),
        None => Wanted::Versions(rest.parse().ok()?),
    };
    is_plain_name(name, "-_.").then_some((name, extras, wanted))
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

    /// Whether pip looks for it in an index, as opposed to a path or a URL.
    pub fn is_from_index(&self) -> bool {
        !self.text.contains('/')
    }

    pub fn allows(&self, version: &str) -> bool {
        let Wanted::Versions(specifiers) = &self.wanted else { return false };
        version.parse().is_ok_and(|version| specifiers.contains(&version))
    }

    /// For pip's `--constraint`, which takes no extras and no URL. One that `installed` does not
    /// meet word for word, such as a torch without its label, is held where it is.
    pub fn as_constraint(&self, installed: &Distribution) -> String {
        match &self.wanted {
            Wanted::Versions(specifiers) if self.allows(&installed.version) => {
                format!("{}{specifiers}", self.name)
            }
            _ => format!("{}=={}", self.name, installed.version),
        }
    }

    /// Whether `installed` would do if no version were too new.
    pub fn is_met_or_passed_by(&self, installed: &Distribution) -> bool {
        let (Wanted::Versions(specifiers), Ok(version)) =
            (&self.wanted, installed.version.parse::<Version>())
        else {
            return self.is_met_by(installed);
        };
        specifiers.iter().all(|specifier: &VersionSpecifier| match specifier.operator() {
            Operator::LessThan | Operator::LessThanEqual => true,
            Operator::Equal | Operator::EqualStar | Operator::ExactEqual | Operator::TildeEqual => {
                version >= specifier.version().clone().without_local()
            }
            _ => specifier.contains(&version),
        })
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
    fn a_newer_version_passes_a_pin_or_a_ceiling_but_not_an_exclusion() {
        for (text, version, passed, constraint) in [
            ("a==2.10.0", "2.11.0", true, "a==2.11.0"),
            ("a==2.10.0+cu128", "2.10.0", true, "a==2.10.0"),
            ("a==2.10.0", "2.9.1", false, "a==2.9.1"),
            ("a[x]>=64,<80", "81.0", true, "a==81.0"),
            ("a[x]>=64,<80", "66.1", true, "a>=64, <80"),
            ("a>=64,<80", "59.6", false, "a==59.6"),
            ("a>=1,!=3", "3", false, "a==3"),
        ] {
            let requirement = Requirement::try_from(text.to_owned()).unwrap();
            let installed = Distribution { version: version.into(), ..Distribution::default() };
            assert_eq!(requirement.is_met_or_passed_by(&installed), passed, "{text} {version}");
            assert_eq!(requirement.as_constraint(&installed), constraint);
        }
    }

    #[test]
    fn options_and_lists_are_refused() {
        for text in ["--pre", "-r x.txt", "torch numpy", "a=1", "git+https://x.example/a", ""] {
            assert!(Requirement::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
