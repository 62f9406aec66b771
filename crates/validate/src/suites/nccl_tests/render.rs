//! Fills in `templates/`. Every value is quoted for the language of its file.

use fabprov_host::system::text::shell_word;
use include_dir::{Dir, include_dir};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, ValueKind};
use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior, Value};
use serde::Serialize;

static TEMPLATES: Dir = include_dir!("$CARGO_MANIFEST_DIR/templates");

pub fn render(template: &str, values: impl Serialize) -> String {
    let quote = if template.ends_with(".yaml.j2") { yaml } else { shell };
    let mut environment = Environment::new();
    let syntax = SyntaxConfig::builder().keep_trailing_newline(true).trim_blocks(true).build();
    environment.set_syntax(syntax.expect("the delimiters are the default ones"));
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    // This marks a macro's output as safe, so that it isn't quoted a second time.
    environment.set_auto_escape_callback(|_| AutoEscape::Json);
    environment.set_loader(|name| {
        Ok(TEMPLATES.get_file(name).and_then(|file| file.contents_utf8()).map(str::to_owned))
    });
    environment.add_filter("directive", |text: &str| Value::from_safe_string(directive(text)));
    environment.add_filter("join", |words: Vec<String>, between: &str| words.join(between));
    environment.set_formatter(move |output, _, value| match value {
        _ if value.is_undefined() => Err(ErrorKind::UndefinedError.into()),
        _ if value.is_safe() => Ok(write!(output, "{value}")?),
        _ => Ok(output.write_str(&quote(value))?),
    });
    let rendered =
        environment.get_template(template).and_then(|it| it.render(Value::from(Serde(values))));
    rendered.expect("the templates are fixed, and take any text")
}

/// JSON is YAML, and its strings can't be taken for anything else. But JSON leaves some characters
/// raw that YAML refuses, or reads as a line break.
fn yaml(value: &Value) -> String {
    let mut escaped = String::new();
    for c in serde_json::to_string(value).expect("every key is a string").chars() {
        match c {
            '\u{7f}'..='\u{9f}'
            | '\u{2028}'
            | '\u{2029}'
            | '\u{feff}'
            | '\u{fffe}'
            | '\u{ffff}' => escaped += &format!("\\u{:04x}", u32::from(c)),
            _ => escaped.push(c),
        }
    }
    escaped
}

/// A list is a word for each item.
fn shell(value: &Value) -> String {
    match value.try_iter() {
        Ok(items) if value.kind() == ValueKind::Seq => {
            items.map(|item| shell(&item)).collect::<Vec<_>>().join(" ")
        }
        _ => shell_word(&value.to_string()),
    }
}

/// sbatch reads `#SBATCH` lines itself. Unlike a shell, it honours a backslash inside any quotes.
fn directive(text: &str) -> String {
    match text.contains([' ', '"', '\'', '\\', '#']) {
        true => format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")),
        false => text.to_owned(),
    }
}
