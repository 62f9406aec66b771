//! Every TOML example in the docs loads, and every page that a page links to exists.

use std::path::{Path, PathBuf};

use crate::folder::Folder;

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = std::fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs
        .chain([root.join("README.md")])
        .filter(|path| path.extension().is_some_and(|it| it == "md"));
    pages.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

/// An example is a playbook, a profile, or an inventory or part of one.
fn load(example: &str) {
    let table: toml::Table = toml::from_str(example).unwrap();
    let has = |keys: &[&str]| keys.iter().any(|key| table.contains_key(*key));
    let folder = Folder::with(&[(".ssh/id_ed25519", ""), ("motd.j2", ""), ("site.toml", "[vars]")]);
    let mut inventory = toml::Table::new();
    if has(&["tasks", "include"]) {
        folder.write("example.toml", example);
        inventory.insert("playbooks".into(), "example.toml".into());
    } else if has(&["extends", "floors", "gpu_models"]) {
        folder.write("profiles/example.toml", example);
    } else {
        inventory = table.clone();
    }
    // A secret's source is somebody's own program or variable.
    for (_, source) in
        inventory.get_mut("secrets").and_then(toml::Value::as_table_mut).into_iter().flatten()
    {
        source.as_table_mut().unwrap().iter_mut().for_each(|(kind, value)| {
            *value = if kind == "env" { "HOME" } else { "echo x" }.into()
        });
    }
    inventory.entry("hosts").or_insert(toml::toml! { "a.example" = { groups = "gpu" } }.into());
    folder.write("inventory.toml", inventory.to_string());
    folder.run(&["graph"], 0);
}

#[test]
fn every_toml_example_loads() {
    let mut loaded = 0;
    for (path, text) in pages() {
        for block in text.split("```toml\n").skip(1) {
            let example = block.split("```").next().unwrap();
            println!("{}:\n{example}", path.display());
            load(example);
            loaded += 1;
        }
    }
    assert!(loaded > 10);
}

#[test]
fn every_link_leads_somewhere() {
    for (path, text) in pages() {
        let targets = text.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
        for target in targets.filter(|target| !target.contains("://")) {
            assert!(
                path.parent().unwrap().join(target).exists(),
                "{} links to {target}",
                path.display()
            );
        }
    }
}

#[test]
fn every_pitfall_names_a_test_that_exists() {
    let page = include_str!("../../docs/testing.md");
    let table = page.split("## Known pitfalls").nth(1).unwrap().split("\n## ").next().unwrap();
    let tests: Vec<_> = table.split('`').filter_map(|word| word.split_once("::")).collect();
    assert!(tests.len() > 30);
    for (file, name) in tests {
        let path = format!("{}/tests/hosts/{file}.rs", env!("CARGO_MANIFEST_DIR"));
        let source = std::fs::read_to_string(path).unwrap();
        assert!(source.contains(&format!("#[test]\nfn {name}")), "{file}::{name}");
    }
}

#[test]
fn every_task_kind_has_its_section() {
    let page = include_str!("../../docs/tasks.md");
    for kind in fabprov_host::resources::KINDS {
        assert!(
            page.lines()
                .any(|line| line.starts_with("### ") && line.contains(&format!("`{}`", kind.name))),
            "{}",
            kind.name
        );
    }
}
