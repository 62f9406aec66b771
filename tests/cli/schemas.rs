//! The schemas, as the real jsonschema applies them.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use crate::folder::Folder;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const CHECK: &str = r#"
import json, pathlib, sys, tomllib, jsonschema
def errors(kind, text):
    schema = json.load(open(f".fabprov-schemas/{kind}.json"))
    jsonschema.Draft7Validator.check_schema(schema)
    return [it.message for it in jsonschema.Draft7Validator(schema).iter_errors(tomllib.loads(text))]
root = pathlib.Path(sys.argv[1])
texts = [path.read_text() for glob in ("playbooks/*.toml", "profiles/*.toml", "examples/*/*.toml") for path in root.glob(glob)]
texts += [block.split("```")[0] for page in root.glob("docs/*.md") for block in page.read_text().split("```toml\n")[1:]]
assert len(texts) > 60
for text in texts + [open("inventory.toml").read()]:
    found = [errors(kind, text) for kind in ("inventory", "playbook", "profile")]
    assert [] in found, (text, found)
for kind, text in [
    ("inventory", "suites.rdma.dept = 1"), ("inventory", "hosts.a.adress = 'a'"), ("inventory", "drain.with = 'pbs'"),
    ("playbook", "tasks.a.file.pth = 'a'"), ("playbook", "tasks.a.apt.state = 'newest'"), ("profile", "gpus = [8]"),
]:
    assert errors(kind, text), text
"#;

#[test]
fn they_accept_every_file_of_the_project_and_refuse_slips() {
    let folder = Folder::empty();
    folder.run(&["init", "a.example"], 0);
    assert!(
        folder.read("inventory.toml").starts_with("#:schema ./.fabprov-schemas/inventory.json\n")
    );
    assert_eq!(
        folder.run(&["schema", "playbook"], 0),
        folder.read(".fabprov-schemas/playbook.json")
    );
    let packages = Path::new(ROOT).join("target/tools/usr/lib/python3/dist-packages");
    if !packages.join("jsonschema").exists() || !Path::new("/usr/lib/python3.11/tomllib").exists() {
        let _ = writeln!(
            std::io::stderr(),
            "skipped: it needs Python 3.11, and jsonschema from `make test`"
        );
        return;
    }
    let mut python = Command::new("/usr/bin/python3");
    let output = python
        .args(["-Bc", CHECK, ROOT])
        .env("PYTHONPATH", packages)
        .current_dir(folder.path())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
