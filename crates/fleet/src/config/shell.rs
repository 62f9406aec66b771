//! Finds a placeholder that stands where a quoted word would not be one word to the shell.

use fabprov_model::error::Result;

use super::document::Span;

#[derive(Clone, Copy, PartialEq)]
enum Within {
    /// The top level, or inside `$(...)` or `(...)`.
    Code,
    Single,
    Double,
    Backticks,
    Braces,
    Arithmetic,
    Comment,
}

/// Stands for a placeholder once the template's own syntax is taken out.
const HOLE: char = '\u{fffc}';

/// The shell's text of a template, with a [`HOLE`] for each `{{ ... }}`.
fn skeleton(template: &str) -> String {
    let (mut text, mut rest, mut raw) = (String::new(), template, false);
    while let Some(c) = rest.chars().next() {
        let tag = [("{{", "}}"), ("{%", "%}"), ("{#", "#}")]
            .into_iter()
            .find_map(|(open, close)| Some((open, rest.strip_prefix(open)?.split_once(close)?)));
        let word = tag.map(|(_, (inside, _))| {
            inside.trim_matches(|c: char| c.is_whitespace() || "+-".contains(c))
        });
        match tag {
            Some((open, (_, after))) if !raw || (open == "{%" && word == Some("endraw")) => {
                text.extend((open == "{{").then_some(HOLE));
                (raw, rest) = (open == "{%" && word == Some("raw"), after);
            }
            _ => {
                text.push(c);
                rest = &rest[c.len_utf8()..];
            }
        }
    }
    text
}

/// Where the first misplaced placeholder is, in words.
fn misplaced_placeholder(template: &str) -> Option<&'static str> {
    let text = skeleton(template);
    let mut nesting = vec![Within::Code];
    let mut here_documents: Vec<String> = Vec::new();
    let (mut rest, mut previous) = (text.as_str(), '\n');
    while let Some(c) = rest.chars().next() {
        rest = &rest[c.len_utf8()..];
        let within = nesting.last().copied().unwrap_or(Within::Code);
        let mut skip = |prefix: &str| rest.strip_prefix(prefix).map(|after| rest = after).is_some();
        match (within, c) {
            (Within::Code, HOLE) if previous == '$' => return Some("after a `$`"),
            (Within::Code, HOLE) => {}
            (Within::Comment, HOLE) => return Some("in a comment"),
            (Within::Braces | Within::Arithmetic, HOLE) => {
                return Some("inside `${...}` or `$((...))`");
            }
            (_, HOLE) => return Some("inside shell quotes"),
            (Within::Code | Within::Comment, '\n') => {
                nesting.pop_if(|within| *within == Within::Comment);
                for delimiter in here_documents.drain(..) {
                    let body: usize = rest
                        .split_inclusive('\n')
                        .take_while(|line| line.trim() != delimiter)
                        .map(str::len)
                        .sum();
                    if rest[..body].contains(HOLE) {
                        return Some("in a here-document");
                    }
                    rest = &rest[body..];
                }
            }
            (Within::Single, '\'')
            | (Within::Double, '"')
            | (Within::Backticks, '`')
            | (Within::Braces, '}') => drop(nesting.pop()),
            (Within::Single | Within::Comment, _) => {}
            (_, '\\') => match rest.chars().next() {
                Some(HOLE) => return Some("after a backslash"),
                escaped => rest = &rest[escaped.map_or(0, char::len_utf8)..],
            },
            (Within::Backticks, _) => {}
            (_, '`') => nesting.push(Within::Backticks),
            (_, '$') if skip("((") => nesting.extend([Within::Arithmetic; 2]),
            (_, '$') if skip("(") => nesting.push(Within::Code),
            (_, '$') if skip("{") => nesting.push(Within::Braces),
            (Within::Code | Within::Arithmetic, '(') => nesting.push(within),
            (Within::Code | Within::Arithmetic, ')') if nesting.len() > 1 => drop(nesting.pop()),
            (Within::Code, '\'') => nesting.push(Within::Single),
            (Within::Code | Within::Braces, '"') => nesting.push(Within::Double),
            (Within::Code, '#') if previous.is_whitespace() || ";&|(".contains(previous) => {
                nesting.push(Within::Comment)
            }
            (Within::Code, '<') if skip("<<") => {}
            (Within::Code, '<') if skip("<") => {
                let word = rest
                    .trim_start_matches(['-', ' '])
                    .split(|c: char| c.is_whitespace() || ";|&<>)".contains(c))
                    .next();
                here_documents.push(word.unwrap_or_default().replace(['\'', '"', '\\'], ""));
            }
            _ => {}
        }
        previous = c;
    }
    None
}

pub fn refuse_misplaced_placeholder(script: &str, span: &Span) -> Result<()> {
    let Some(place) = misplaced_placeholder(script) else { return Ok(()) };
    Err(span.error(format!("a placeholder stands {place}")).hint(
        "fabprov quotes each value itself: write it outside, as in \"text \"{{ name }}, or pass it through `env`",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_placeholder_is_fine() {
        for script in [
            "cp {{ a }} {{ b | default('x') }}/c",
            "echo 'it' \"is\" \\' {{ a }}",
            "echo \"$(cat {{ a }})\"",
            "# don't\necho {{ a }} a#{{ b }}",
            "cat >{{ a }} <<'END'\ndon't\nEND\necho {{ b }} $((1 << (2))) ${x} {{ c }}",
            "docker ps --format '{% raw %}{{.ID}}{% endraw %}' {{ a }}",
            "{% if a == 'x' %}echo {{ a }}{% endif %}",
        ] {
            assert_eq!(misplaced_placeholder(script), None, "{script}");
        }
    }

    #[test]
    fn one_that_the_shell_would_read_again_is_found() {
        for script in [
            "echo '{{ a }}'",
            "echo \"x {{ a }}\"",
            "echo \"$(echo \"{{ a }}\")\"",
            "echo `cat {{ a }}`",
            "echo \\{{ a }}",
            "echo ${{ a }}",
            "echo $(( {{ a }} ))",
            "true # {{ a }}",
            "cat <<-END\n{{ a }}\nEND",
        ] {
            assert!(misplaced_placeholder(script).is_some(), "{script}");
        }
    }
}
