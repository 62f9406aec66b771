//! Imports between the folders of `src/` run one way, in the order of docs/architecture.md.

use std::path::{Path, PathBuf};

fn sources(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

/// The first name of each path after `crate::`, also inside braces.
fn imports(source: &str) -> Vec<String> {
    let mut names = Vec::new();
    for rest in source.split("crate::").skip(1) {
        let (mut depth, mut outer) = (0, String::new());
        for c in rest.chars() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            if depth <= 0 && !(c.is_alphanumeric() || c == '_') {
                break;
            }
            outer.extend((depth <= 1 && c != '{').then_some(c));
        }
        names.extend(
            outer.split(',').filter_map(|path| path.trim().split("::").next()).map(String::from),
        );
    }
    names
}

#[test]
fn a_folder_imports_only_from_those_above_it() {
    let rows =
        include_str!("../../docs/architecture.md").split("## Invariants").next().unwrap().lines();
    let cells = rows.filter_map(|row| row.strip_prefix("| `")?.split("` |").next());
    let layers: Vec<_> = cells.flat_map(|cell| cell.split("`, `")).collect();
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for path in sources(&src) {
        let top = path
            .strip_prefix(&src)
            .unwrap()
            .iter()
            .next()
            .unwrap()
            .to_str()
            .unwrap()
            .trim_end_matches(".rs");
        if ["bin", "lib"].contains(&top) {
            continue;
        }
        let own = layers
            .iter()
            .position(|layer| *layer == top)
            .unwrap_or_else(|| panic!("{top} is not in the code map"));
        for name in imports(&std::fs::read_to_string(&path).unwrap_or_default()) {
            assert!(
                !layers[own + 1..].contains(&name.as_str()),
                "{} imports {name}",
                path.display()
            );
        }
    }
    assert_eq!(imports("use crate::{a::{B, C}, d}; crate::e::f()"), ["a", "d", "e"]);
}
