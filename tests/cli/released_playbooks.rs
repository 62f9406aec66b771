//! Users keep the copies that `fabprov playbook NAME` gave them, and those replace the bundled
//! playbooks of today. `released-playbooks/` holds those of the first release, and never changes.

use std::path::Path;

use crate::folder::{Folder, assert_has};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/released-playbooks");

/// The graph of `top`, with a copy in place of each of these.
fn graph(top: &str, copies: &[&str]) -> String {
    let folder = Folder::empty();
    let mut playbooks = vec![top.to_owned()];
    for name in copies {
        let file = format!("{name}.toml");
        let text = std::fs::read_to_string(Path::new(FOLDER).join(&file)).unwrap();
        folder.write(&file, format!("# Replaces the bundled playbook: {name}\n{text}"));
        playbooks.push(file);
    }
    folder.write("inventory.toml", format!("playbooks = {playbooks:?}\n[hosts.'a.example']"));
    let graph = folder.run(&["graph"], 0);
    assert!(!graph.contains("warning"), "{copies:?}: {graph}");
    graph
}

#[test]
fn a_copy_of_any_released_playbook_loads_among_those_of_today() {
    let files = std::fs::read_dir(FOLDER).unwrap().map(|entry| entry.unwrap().path());
    let names: Vec<_> =
        files.map(|path| path.file_stem().unwrap().to_str().unwrap().to_owned()).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    assert_eq!(names.len(), 9);
    for name in &names {
        graph(name, &[name]);
    }
    let related = [&["driver", "ibgda"][..], &["driver", "preflight"], &["ibgda", "preflight"]];
    for copies in names.chunks(1).chain(related).chain([&names[..]]) {
        assert_has(&graph("deepep", copies), &["\"initramfs\" -> \"reboot\"", "\"deepep\""]);
    }
    assert!(!graph("deepep", &["driver"]).contains("driver_stack"), "the copy was not used");
}
