//! The values that must never be shown or stored. Everything that leaves the controller as text
//! passes through here.

use parking_lot::RwLock;
use serde_json::Value;

use crate::system::text::shell_word;

const MASK: &str = "********";
/// A shorter line of a secret, such as a lone brace, would mask much and protect nothing.
const SHORTEST_LINE: usize = 4;

/// The longest first, so that a secret that holds another is masked whole.
static SPELLINGS: RwLock<Vec<String>> = RwLock::new(Vec::new());

pub fn add(secret: &str) {
    let escaped = format!("{secret:?}");
    let quoted = shell_word(secret);
    let whole = [secret, &escaped[1..escaped.len() - 1], quoted.trim_matches('\'')];
    // A diff shows a file line by line.
    let lines = secret.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_LINE);
    let mut spellings = SPELLINGS.write();
    spellings
        .extend(whole.into_iter().chain(lines).filter(|text| !text.is_empty()).map(String::from));
    spellings.sort_by_key(|text| std::cmp::Reverse(text.len()));
}

pub fn mask(text: &str) -> String {
    SPELLINGS.read().iter().fold(text.to_owned(), |text, secret| text.replace(secret, MASK))
}

/// Only strings are masked, so the document keeps its shape.
pub fn to_masked_json(value: &impl serde::Serialize, pretty: bool) -> serde_json::Result<String> {
    fn mask_strings(value: &mut Value) {
        match value {
            Value::String(text) => *text = mask(text),
            Value::Array(items) => items.iter_mut().for_each(mask_strings),
            Value::Object(fields) => fields.values_mut().for_each(mask_strings),
            _ => {}
        }
    }
    fn encode(value: &impl serde::Serialize, pretty: bool) -> serde_json::Result<String> {
        if pretty { serde_json::to_string_pretty(value) } else { serde_json::to_string(value) }
    }
    if SPELLINGS.read().is_empty() {
        return encode(value, pretty);
    }
    let mut tree = serde_json::to_value(value)?;
    mask_strings(&mut tree);
    encode(&tree, pretty)
}
