//! The test `is version('12.8', '>=')`.

use minijinja::Value as Jinja;
use minijinja::value::Kwargs;

use super::{invalid, plain_text};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Word(String),
    Number(u128),
}

/// Its runs of digits and of letters.
fn parts(version: &Jinja) -> Result<Vec<Part>, minijinja::Error> {
    let text = plain_text(version)?;
    let mut parts = Vec::new();
    for run in text.as_bytes().chunk_by(|a, b| {
        (a.is_ascii_digit() && b.is_ascii_digit())
            || (a.is_ascii_alphabetic() && b.is_ascii_alphabetic())
    }) {
        let run = String::from_utf8_lossy(run);
        if run.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            parts.push(run.parse().map_or_else(|_| Part::Word(run.into()), Part::Number));
        }
    }
    if parts.first() == Some(&Part::Word("v".into())) {
        parts.remove(0);
    }
    match parts.first() {
        Some(Part::Number(_)) => Ok(parts),
        _ => Err(invalid(format!("{text:?} is not a version"))),
    }
}

pub fn test(
    value: Jinja,
    other: Jinja,
    operator: Option<String>,
    options: Kwargs,
) -> Result<bool, minijinja::Error> {
    let operator = operator.or(options.get("operator")?);
    options.assert_all_used()?;
    let (mut own, mut other) = (parts(&value)?, parts(&other)?);
    // So 12 is 12.0, and 2.0rc1 is before 2.0.
    let length = own.len().max(other.len());
    own.resize_with(length, || Part::Number(0));
    other.resize_with(length, || Part::Number(0));
    let order = own.cmp(&other);
    Ok(match operator.as_deref().unwrap_or("==") {
        "<" | "lt" => order.is_lt(),
        "<=" | "le" => order.is_le(),
        ">" | "gt" => order.is_gt(),
        ">=" | "ge" => order.is_ge(),
        "==" | "=" | "eq" => order.is_eq(),
        "!=" | "<>" | "ne" => order.is_ne(),
        unknown => {
            return Err(invalid(format!("{unknown:?} is none of <, <=, >, >=, == and !=")));
        }
    })
}
