//! Text such as "no" is true to a template, as all text is. Where that decides the result, the
//! template is refused.

use std::collections::BTreeSet;
use std::sync::Arc;

use fabprov_model::error::Result;
use minijinja::Value as Jinja;

use super::Vars;
use super::evaluate::{Evaluation, Form, evaluate};
use crate::config::boolean::parse_boolean;
use crate::config::document::{Span, Value};

fn spells_false(text: &str, form: Form) -> bool {
    // Outside a condition, "0" is as likely the number of a GPU.
    parse_boolean(text) == Some(false) && (form == Form::Condition || text.trim().len() > 1)
}

/// `table`, with what is at `path` replaced.
fn with_value(table: &Jinja, path: &[&str], new: &Jinja) -> Jinja {
    let [first, rest @ ..] = path else { return new.clone() };
    Jinja::from_pairs(table.try_iter().into_iter().flatten().map(|key| {
        let value = table.get_item(&key).unwrap_or_default();
        let is_on_path = key.as_str() == Some(first);
        (key, if is_on_path { with_value(&value, rest, new) } else { value })
    }))
}

/// Refuses a template that took such text for true. It is found by trying: other text gives the same
/// result, and both `false` and empty text give another. So `mode == 'off'` is fine.
pub fn refuse_false_text(
    text: &str,
    form: Form,
    span: &Span,
    values: &Arc<Vars>,
    references: &BTreeSet<String>,
    evaluation: &Evaluation,
) -> Result<()> {
    let refusal = |what: &str, word: &str| {
        span.error(format!("{what} is the text {word:?}, which would count as true")).hint(
            "set it to `false` with no quotes, add `| bool`, or compare it, as in `name == 'yes'`",
        )
    };
    for reference in references {
        let path: Vec<_> = reference.split('.').collect();
        let Some(root) = values.get(path[0]).filter(|_| path[0] != "facts") else { continue };
        let value = path[1..].iter().try_fold(root.clone(), |value, key| value.get_attr(key).ok());
        let word = value.as_ref().and_then(Jinja::as_str);
        let Some(word) = word.filter(|word| spells_false(word, form)) else { continue };
        let result_with = |other: Jinja| {
            let mut values = Vars::clone(values);
            values.insert(path[0].into(), with_value(root, &path[1..], &other));
            evaluate(text, form, span, &Arc::new(values)).lines(form)
        };
        let (result, if_false) = (evaluation.lines(form), result_with(false.into()));
        if if_false.is_some()
            && if_false != result
            && if_false == result_with("".into())
            && result == result_with(format!("{word}?").into())
        {
            return Err(refusal(&format!("`{reference}`"), word));
        }
    }
    match &evaluation.result {
        Ok(Some(Value::Text(word))) if form == Form::Condition && spells_false(word, form) => {
            Err(refusal("the condition", word))
        }
        _ => Ok(()),
    }
}
