//! Folds prose at spaces to a terminal's width. What is piped stays whole.

use console::{Term, measure_text_width};

/// Diffs start here, and are left to the terminal, as are a program's own lines.
const DIFF_INDENT: usize = 6;

pub fn fit(text: &str, terminal: &Term) -> String {
    terminal.size_checked().map_or(text.into(), |(_, width)| to_width(text, width.into()))
}

pub fn to_width(text: &str, width: usize) -> String {
    text.split('\n').map(|line| wrap(line, width)).collect::<Vec<_>>().join("\n")
}

fn wrap(line: &str, width: usize) -> String {
    let body = line.trim_start_matches(' ');
    let indent = line.len() - body.len();
    if indent >= DIFF_INDENT || body.starts_with('|') {
        return line.into();
    }
    // A command stays in one piece, so that it can be copied.
    let mut quoted = false;
    let words = body.split(|c| {
        quoted ^= c == '`';
        c == ' ' && !quoted
    });
    let (mut text, mut column) = (" ".repeat(indent), indent);
    for (place, word) in words.enumerate() {
        let length = measure_text_width(word);
        if place > 0 && column + 1 + length > width {
            column = indent + 4;
            text = format!("{}\n{:column$}", text.trim_end(), "");
        } else if place > 0 {
            text.push(' ');
            column += 1;
        }
        text += word;
        column += length;
    }
    text
}

#[cfg(test)]
mod tests {
    use super::wrap;

    #[test]
    fn lines_break_between_words_but_not_in_commands_or_diffs() {
        assert_eq!(wrap("  fix:   run `lspci -vv` now", 22), "  fix:   run\n      `lspci -vv` now");
        assert_eq!(wrap("\x1b[31mFAIL\x1b[0m a b", 8), "\x1b[31mFAIL\x1b[0m a b");
        for whole in ["      +a b c d e f g", "  | a b c d e f g", "", "abcdefghijk"] {
            assert_eq!(wrap(whole, 8), whole);
        }
    }
}
