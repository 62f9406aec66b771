//! `for_each`: the items of a loop, and what tells them apart.

use std::collections::HashSet;

use fabprov_host::system::sha256;
use fabprov_host::system::text::is_plain_name;
use fabprov_model::error::Result;
use minijinja::value::ValueKind;
use minijinja::{Value as Jinja, context};

use super::document::Span;

const MAX_ITEMS: usize = 10_000;
const LONGEST_LABEL: usize = 60;

/// The fields by which a table is known, so that its other fields may change.
const NAMING_FIELDS: [&str; 2] = ["name", "pci"];

#[derive(Clone, Debug)]
pub struct Item {
    /// What reports call it.
    pub label: String,
    /// Stays the same wherever the item stands in its list. It is safe in a file's name.
    pub key: String,
    pub value: Jinja,
}

fn all_differ(names: &[String]) -> bool {
    names.iter().collect::<HashSet<_>>().len() == names.len()
}

fn names_in(field: &str, values: &[Jinja]) -> Option<Vec<String>> {
    let name = |value: &Jinja| value.get_attr(field).ok().filter(|it| !it.is_undefined());
    let names: Option<Vec<_>> = values.iter().map(|it| Some(name(it)?.to_string())).collect();
    names.filter(|names| all_differ(names))
}

/// A table gives `key` and `value` for each entry. Items that `are_secret` are known by their name
/// or their place, as even a hash could give them away.
pub fn items_of(all: &Jinja, are_secret: bool, span: &Span) -> Result<Vec<Item>> {
    let is_table = all.kind() == ValueKind::Map;
    let listed = all
        .try_iter()
        .ok()
        .filter(|_| is_table || matches!(all.kind(), ValueKind::Seq | ValueKind::Iterable));
    let listed = listed.ok_or_else(|| {
        span.error(format!("`for_each` needs a list or a table, and this is a {}", all.kind()))
            .hint("write [\"a\", \"b\"] or \"{{ NAME }}\"; `| lines` makes a list of text")
    })?;
    let mut values: Vec<_> = listed.take(MAX_ITEMS + 1).collect();
    if values.len() > MAX_ITEMS {
        return Err(span.error(format!("`for_each` is over the limit of {MAX_ITEMS} items")));
    }
    let named = NAMING_FIELDS.iter().find_map(|field| names_in(field, &values));
    let names = named.unwrap_or_else(|| match are_secret && !is_table {
        true => (1..=values.len()).map(|place| place.to_string()).collect(),
        false => values.iter().map(Jinja::to_string).collect(),
    });
    let mut seen = HashSet::new();
    if let Some(twin) = names.iter().find(|name| !seen.insert(*name)) {
        return Err(span
            .error(format!("`for_each` has the item {twin} twice"))
            .hint("remove one, or add `| unique`"));
    }
    if is_table {
        let entry = |key: Jinja| context! { value => all.get_item(&key).unwrap_or_default(), key };
        values = values.into_iter().map(entry).collect();
    }
    Ok(names.into_iter().zip(values).map(|(name, value)| Item::new(&name, value)).collect())
}

impl Item {
    fn new(name: &str, value: Jinja) -> Self {
        let is_fit = name.len() <= LONGEST_LABEL && is_plain_name(name, "_-");
        let key = if is_fit { name.into() } else { sha256(name)[..12].into() };
        // Masked first, as a secret that is cut short would not be found.
        let name = crate::secrets::mask(name).replace('\n', " ");
        let label = match name.char_indices().nth(LONGEST_LABEL) {
            Some((end, _)) => format!("{}...", &name[..end]),
            None => name,
        };
        Self { label, key, value }
    }
}
