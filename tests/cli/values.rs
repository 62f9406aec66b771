//! Variables mean what was typed, and mistakes in them get a warning.

use fabprov_fleet::config::{Project, Selection};

use crate::folder::{Folder, assert_has};

pub fn folder(inventory: &str, playbook: &str) -> Folder {
    let inventory = format!("playbooks = ['p.toml']\n{inventory}\n[hosts.'a.example']\n");
    Folder::with(&[("inventory.toml", inventory.as_str()), ("p.toml", playbook)])
}

pub fn load(folder: &Folder, vars: &[&str]) -> Result<Project, String> {
    let vars = vars.iter().map(|var| var.to_string()).collect();
    let selection = Selection { vars, ..Selection::default() };
    Project::load(&folder.path().join("inventory.toml"), &selection).map_err(|it| it.to_string())
}

/// Whether a task with this `when` would run.
fn runs(inventory: &str, when: &str, vars: &[&str]) -> Result<bool, String> {
    let playbook = format!("[tasks.a]\nwhen = \"{when}\"\nfile.path = '/x'");
    let project = load(&folder(inventory, &playbook), vars)?;
    let task = project.graphs()[0].tasks().next().unwrap();
    Ok(task.unmet_condition(&project.hosts[0].1).unwrap().is_none())
}

/// What the first task would write on each host.
pub fn contents(project: &Project) -> Vec<String> {
    let task = project.graphs()[0].tasks().next().unwrap();
    let content = |scope| {
        let spec = serde_json::to_value(task.fill(scope).unwrap().unwrap().spec).unwrap();
        spec["file"]["content"].as_str().unwrap().to_owned()
    };
    project.hosts.iter().map(|(_, scope)| content(scope)).collect()
}

pub fn writing(template: &str) -> String {
    format!("[tasks.a]\nfile = {{ path = '/x', content = \"{template}\" }}\n")
}

#[test]
fn a_boolean_takes_every_usual_spelling_and_no_other() {
    for (words, meaning) in [("false False FALSE no No n off 0", false), ("True yes ON 1", true)] {
        for word in words.split(' ') {
            assert_eq!(runs("vars.wipe = false", "wipe", &[&format!("wipe={word}")]), Ok(meaning));
        }
    }
    for word in ["", "flase", "2"] {
        let refusal = runs("vars.wipe = false", "wipe", &[&format!("wipe={word}")]).unwrap_err();
        assert_has(&refusal, &["neither true nor false"]);
    }
}

#[test]
fn text_that_spells_false_never_counts_as_true() {
    let vars = "vars = { wipe = 'no', disks.wipe = 'Off', count = '0' }";
    for when in [
        "wipe",
        "not wipe",
        "wipe and true",
        "disks.wipe and host.name",
        "disks['wipe']",
        "count",
        "other | default('false')",
    ] {
        assert_has(&runs(vars, when, &[]).unwrap_err(), &["which would count as true"]);
    }
    assert!(runs("", "wipe | default(false)", &["wipe=False"]).is_err());
    for (when, meaning) in [
        ("wipe == 'no'", true),
        ("wipe != ''", true),
        ("wipe is string", true),
        ("wipe | length > 0", true),
        ("wipe in ['yes', 'on']", false),
        ("wipe | bool", false),
        ("count | int > 0", false),
    ] {
        assert_eq!(runs(vars, when, &[]), Ok(meaning), "{when}");
    }
    assert!(load(&folder(vars, &writing("{% if wipe %}rm{% endif %}")), &[]).is_err());
    let project = load(&folder(vars, &writing("{{ wipe }}{% if count %}!{% endif %}")), &[]);
    assert_eq!(contents(&project.unwrap()), ["no!"]);
}

#[test]
fn likely_mistakes_get_a_warning_with_their_place() {
    let folder = folder(
        "[groups.login.vars]\nnccl_timeot = 22\n[groups.logn.vars]\nnccl_timeout = 23\n\
         [hosts.b]\ngroups = 'login'",
        &(writing("{{ nccl_timeout }} {{ d }} {{ format }}")
            + "[vars]\nnccl_timeout = 20\nd = '/opt/app-{{ v }}'\nformat = '{{.ID}}'\n_note = 1"),
    );
    let output = folder.run(&["graph"], 0);
    assert_has(
        &output,
        &[
            "warning: no task uses the variable `nccl_timeot` (inventory.toml:3); did you mean `nccl_timeout`?",
            "warning: no host is in the group `logn` (inventory.toml:4); did you mean `login`?",
            "warning: template braces stay as they are in the variable `d` (p.toml:5)",
        ],
    );
    assert_eq!(output.matches("warning").count(), 3, "{output}");
}

#[test]
fn a_variable_counts_as_used_however_it_is_used() {
    let template = "{{ rev[:3] }}{% set name = name | upper %}{{ name }}";
    let folder = folder("vars = { rev = 'abcdef', name = 'x' }", &writing(template));
    let project = load(&folder, &[]).unwrap();
    assert_eq!((contents(&project), project.warnings), (vec!["abcX".to_owned()], Vec::new()));
}

#[test]
fn an_imported_inventory_gets_one_line_of_warning() {
    let vars: String = (0..40).map(|number| format!(" site_{number}=password")).collect();
    let folder = Folder::with(&[("hosts", format!("[gpu]\ngpu[01:50].example{vars}\n"))]);
    folder.run(&["init", "--from", "hosts"], 0);
    let inventory = folder.read("inventory.toml");
    folder.write("inventory.toml", inventory.replace("playbooks = []", "playbooks = 'deepep'"));
    let output = folder.run(&["graph"], 0);
    assert_has(&output, &["`site_0` (inventory.toml:", ", and 36 more"]);
    assert!(output.matches("warning").count() == 1 && !output.contains("password"), "{output}");
}

#[test]
fn a_template_over_all_hosts_is_shared_only_where_it_is_the_same() {
    let inventory =
        "vars.sep = ' '\ngroups.odd.vars.sep = '+'\n[hosts.b]\ngroups = 'odd'\n[hosts.c]";
    let names = "hosts | map(attribute='name') | join(sep)";
    for template in [format!("{{{{ {names} }}}}"), format!("{{{{- {names} }}}}")] {
        let project = load(&folder(inventory, &writing(&template)), &[]).unwrap();
        assert_eq!(contents(&project), ["b+c+a.example", "b c a.example", "b c a.example"]);
    }
    let own = writing("{{ hosts | length }}{% with host = host %}{{ host.name[:1] }}{% endwith %}");
    assert_eq!(contents(&load(&folder(inventory, &own), &[]).unwrap()), ["3b", "3c", "3a"]);
}
