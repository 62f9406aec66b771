//! The names that a template uses, found without filling it in.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use fabprov_model::error::Result;
use regex::Regex;

use super::{TEXT, located};
use crate::config::document::Span;

/// minijinja's own search misses the `x` of `x[:7]` and of `{% set x = x | trim %}`. Each of these
/// rewrites such a use as one that it finds.
static REWRITES: LazyLock<[(Regex, &str); 2]> = LazyLock::new(|| {
    [
        (r#"\[[^\[\]{}'":]*:[^\[\]{}'"]*\]"#, "[0]"),
        (r"(?s)\{%[-+]?\s*set\s+\w+\s*=(.*?)[-+]?%\}", "{% if [$1] %}{% endif %}$0"),
    ]
    .map(|(pattern, visible)| (Regex::new(pattern).expect("a valid pattern"), visible))
});

/// The dotted names that a template uses, such as `facts.os.id`.
pub fn references(text: &str, span: &Span) -> Result<BTreeSet<String>> {
    let template = TEXT.template_from_str(text).map_err(|error| located(&error, span))?;
    let mut names = template.undeclared_variables(true);
    if text.contains('[') || text.contains("set") {
        let mut rewritten = text.to_owned();
        for (pattern, visible) in &*REWRITES {
            rewritten = pattern.replace_all(&rewritten, *visible).into_owned();
        }
        if let Ok(template) = TEXT.template_from_str(&rewritten) {
            names.extend(template.undeclared_variables(true));
        }
    }
    let is_function = |name: &String| TEXT.globals().any(|(global, _)| global == name);
    let without_method = |name: String| match name.rsplit_once('.') {
        Some((value, _)) if text.contains(&format!("{name}(")) => value.to_owned(),
        _ => name,
    };
    Ok(names.into_iter().filter(|name| !is_function(name)).map(without_method).collect())
}

/// The `facts` of `facts.os.id`.
pub fn root_of(reference: &str) -> &str {
    reference.split('.').next().unwrap_or(reference)
}

pub fn is_under(reference: &str, root: &str) -> bool {
    root_of(reference) == root
}
