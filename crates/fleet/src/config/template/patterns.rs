//! Ansible's filters and tests for regular expressions.

use minijinja::value::Kwargs;
use minijinja::{Environment, Value as Jinja};
use regex::bytes::{Captures, Regex, RegexBuilder};

use super::{MAX_OUTPUT_BYTES, invalid, plain_text};

type Result<T> = std::result::Result<T, minijinja::Error>;

pub fn add_to(environment: &mut Environment) {
    environment.add_filter("regex_replace", replace);
    environment.add_filter("regex_search", search);
    environment.add_filter("regex_findall", find_all);
    environment.add_filter("regex_escape", |text: &str| regex::escape(text));
    environment.add_test("match", |value: Jinja, pattern: &str, options: Kwargs| {
        is_found(value, &format!(r"\A(?:{pattern})"), options)
    });
    environment.add_test("search", is_found);
    environment.add_test("regex", is_found);
}

fn compile(pattern: &str, options: &Kwargs) -> Result<Regex> {
    let flag = |name| options.get::<Option<bool>>(name).map(Option::unwrap_or_default);
    let (ignores_case, is_multiline) = (flag("ignorecase")?, flag("multiline")?);
    options.assert_all_used()?;
    // Only ASCII has cases here, which keeps Unicode's tables out of the program.
    let is_unicode = !ignores_case && !pattern.contains("(?i");
    let mut builder = RegexBuilder::new(pattern);
    builder.case_insensitive(ignores_case).multi_line(is_multiline).unicode(is_unicode);
    builder.build().map_err(invalid)
}

fn is_found(value: Jinja, pattern: &str, options: Kwargs) -> Result<bool> {
    Ok(compile(pattern, &options)?.is_match(plain_text(&value)?.as_bytes()))
}

/// From Python's `\1` and `\g<name>`. A template's own quotes turn `\1` into the character 1.
fn template_of(replacement: &str) -> String {
    let (mut template, mut rest) = (String::new(), replacement);
    while let Some(c) = rest.chars().next() {
        rest = &rest[c.len_utf8()..];
        let named = rest.strip_prefix("g<").and_then(|after| after.split_once('>'));
        let digits = rest.bytes().take(2).take_while(u8::is_ascii_digit).count();
        let (piece, after) = match (c, named) {
            ('$', _) => ("$$".into(), rest),
            ('\x01'..='\x07', _) => (format!("${{{}}}", c as u8), rest),
            ('\\', Some((name, after))) => (format!("${{{name}}}"), after),
            ('\\', None) if digits > 0 => (format!("${{{}}}", &rest[..digits]), &rest[digits..]),
            ('\\', None) if rest.starts_with('\\') => ("\\".into(), &rest[1..]),
            ('\\', None) if rest.starts_with('n') => ("\n".into(), &rest[1..]),
            _ => (c.to_string(), rest),
        };
        template += &piece;
        rest = after;
    }
    template
}

fn expand(found: &Captures, template: &str) -> String {
    let mut text = Vec::new();
    found.expand(template.as_bytes(), &mut text);
    String::from_utf8_lossy(&text).into()
}

fn replace(value: Jinja, pattern: &str, new: Option<String>, options: Kwargs) -> Result<String> {
    let count = options.get::<Option<usize>>("count")?.filter(|count| *count > 0);
    let (text, template) = (plain_text(&value)?, template_of(&new.unwrap_or_default()));
    let (text, mut replaced, mut from) = (text.as_bytes(), Vec::new(), 0);
    for found in compile(pattern, &options)?.captures_iter(text).take(count.unwrap_or(usize::MAX)) {
        let whole = found.get_match().range();
        replaced.extend(&text[from..whole.start]);
        found.expand(template.as_bytes(), &mut replaced);
        from = whole.end;
        if replaced.len() > MAX_OUTPUT_BYTES {
            return Err(minijinja::ErrorKind::WriteFailure.into());
        }
    }
    replaced.extend(&text[from..]);
    Ok(String::from_utf8_lossy(&replaced).into())
}

/// The match, or with `'\1'` a list of that group; `none` if there is no match.
fn search(value: Jinja, pattern: &str, group: Option<String>, options: Kwargs) -> Result<Jinja> {
    let text = plain_text(&value)?;
    Ok(match (compile(pattern, &options)?.captures(text.as_bytes()), group) {
        (None, _) => ().into(),
        (Some(found), None) => expand(&found, "$0").into(),
        (Some(found), Some(group)) => vec![expand(&found, &template_of(&group))].into(),
    })
}

/// Each match, or its only group, or the list of its groups.
fn find_all(value: Jinja, pattern: &str, options: Kwargs) -> Result<Vec<Jinja>> {
    let describe = |found: Captures| {
        let group = |number: usize| Jinja::from(expand(&found, &format!("${number}")));
        match found.len() {
            1 | 2 => group(found.len() - 1),
            all => (1..all).map(group).collect::<Vec<_>>().into(),
        }
    };
    let (regex, text) = (compile(pattern, &options)?, plain_text(&value)?);
    Ok(regex.captures_iter(text.as_bytes()).map(describe).collect())
}
