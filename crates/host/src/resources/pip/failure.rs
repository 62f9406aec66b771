//! What to show of a `pip install` that failed. In a build, the compiler's complaint is followed by
//! pages of Python's traceback, so the last lines alone say nothing.

const LAST_LINES: usize = 25;
const EARLIER_ERRORS: usize = 8;
/// How GCC, nvcc, ptxas and the linkers mark an error.
const MARKS: [&str; 5] = [": error", "fatal error", "error   :", "ld: ", "undefined reference"];

fn without_frames(printed: &str) -> Vec<&str> {
    let mut lines = Vec::new();
    let mut traceback_at = None;
    for line in printed.lines().filter(|line| !line.trim().is_empty()) {
        let indent = line.len() - line.trim_start().len();
        if traceback_at.is_some_and(|at| indent > at) {
            continue;
        }
        traceback_at = line.ends_with("Traceback (most recent call last):").then_some(indent);
        lines.extend(traceback_at.is_none().then_some(line));
    }
    lines
}

/// The end of pip's stderr, after the first errors of any compiler.
pub fn excerpt(printed: &str) -> String {
    let lines = without_frames(printed);
    let (earlier, last) = lines.split_at(lines.len().saturating_sub(LAST_LINES));
    let errors = earlier.iter().filter(|line| MARKS.iter().any(|mark| line.contains(mark)));
    let mut shown: Vec<&str> = errors.take(EARLIER_ERRORS).copied().collect();
    shown.extend((!earlier.is_empty()).then_some("..."));
    shown.extend(last);
    shown.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_compiler_s_error_outlasts_warnings_and_tracebacks() {
        let printed = format!(
            "  a.h:5:10: fatal error: b.h: No such file\n{}  Traceback (most recent call last):\n{}  RuntimeError: no objects\n",
            "  c.cu(1): warning: unused\n".repeat(100),
            "    File \"x.py\", line 1\n      run()\n".repeat(100),
        );
        let shown = excerpt(&printed);
        assert!(shown.starts_with("  a.h:5:10: fatal error: b.h: No such file\n...\n"), "{shown}");
        assert!(shown.ends_with("unused\n  RuntimeError: no objects"), "{shown}");
    }
}
