//! The line of /etc/fstab for one mount point.

use std::path::Path;

use crate::system::mounts::{escape, unescape};
use crate::system::text::append;

#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    pub source: String,
    pub kind: String,
    pub options: String,
}

fn fields_if_for<'a>(line: &'a str, path: &Path) -> Option<Vec<&'a str>> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let point = unescape(fields.get(1)?.as_bytes());
    (!fields[0].starts_with('#') && Path::new(&point) == path).then_some(fields)
}

fn read(fields: &[&str]) -> Line {
    let field = |index: usize, default: &'static str| {
        unescape(fields.get(index).unwrap_or(&default).as_bytes()).to_string_lossy().into_owned()
    };
    Line { source: field(0, ""), kind: field(2, "auto"), options: field(3, "defaults") }
}

pub fn find(fstab: &str, path: &Path) -> Option<Line> {
    fstab.lines().find_map(|line| fields_if_for(line, path)).map(|fields| read(&fields))
}

/// The text with one line for `path`, or with none. A line keeps its place, and its fsck order.
pub fn set(fstab: &str, path: &Path, mut wanted: Option<&Line>) -> String {
    let spell = |line: &Line, rest: &[&str]| {
        let fields = [&*line.source, &path.to_string_lossy(), &line.kind, &line.options];
        let rest = if rest.is_empty() { "0 0".into() } else { rest.join(" ") };
        format!("{} {rest}\n", fields.map(escape).join(" "))
    };
    let mut edited = String::new();
    for line in fstab.split_inclusive('\n') {
        let Some(fields) = fields_if_for(line, path) else {
            edited += line;
            continue;
        };
        match wanted.take() {
            Some(new) if *new == read(&fields) => edited += line,
            Some(new) => edited += &spell(new, fields.get(4..).unwrap_or_default()),
            None => {}
        }
    }
    wanted.map_or(edited.clone(), |new| append(&edited, &spell(new, &[])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_touches_only_the_lines_of_its_path_and_settles() {
        let path = Path::new("/my data");
        let line = Line { source: "/dev/b".into(), kind: "xfs".into(), options: "ro".into() };
        for (before, after) in [
            ("a / x", "a / x\n/dev/b /my\\040data xfs ro 0 0\n"),
            ("/dev/b\t/my\\040data/  xfs ro\n", "/dev/b\t/my\\040data/  xfs ro\n"),
            (
                "#a /my\\040data\na /my\\040data x y 0 2\nb /my x\nc /my\\040data x\n",
                "#a /my\\040data\n/dev/b /my\\040data xfs ro 0 2\nb /my x\n",
            ),
        ] {
            assert_eq!(set(before, path, Some(&line)), after);
            assert_eq!(set(after, path, Some(&line)), after);
            assert_eq!(find(after, path), Some(line.clone()));
            assert_eq!(find(&set(before, path, None), path), None);
        }
    }
}
