//! Derived variables, and the methods, filters and tests that Ansible users type.

use crate::folder::assert_has;
use crate::values::{contents, folder, load, writing};

const VARS: &str =
    "vars = { driver = '570.124.06', t = { a = 1, b = { c = 'x<' } }, l = [1, [2, 3]] }";

fn render(expression: &str) -> Result<String, String> {
    let playbook = format!(
        "[tasks.a]\nfile.path = '/x'\nfile.content = {q}{{{{ {expression} }}}}.{q}",
        q = "'''"
    );
    let mut text = contents(&load(&folder(VARS, &playbook), &[])?).remove(0);
    text.pop();
    Ok(text)
}

#[test]
fn methods_filters_and_tests_give_what_they_do_in_ansible() {
    for (expression, expected) in [
        ("driver.split('.')[0]", "570"),
        ("driver.startswith('57') and ' a '.strip().upper() == 'A'", "true"),
        ("t.keys() | join(',') ~ t.get('z', 9)", "a,b9"),
        ("driver is version('570.86.15', '>=')", "true"),
        ("driver is version('570.124.6', operator='eq')", "true"),
        ("'6.8.0-45-generic' is version(6.10, 'lt')", "false"),
        ("'6.8.0-45-generic' is version('6.10', 'lt')", "true"),
        ("'2.0rc1' is version('2.0', '<') and 12 is version('12.0')", "true"),
        ("t | to_json", r#"{"a": 1, "b": {"c": "x<"}}"#),
        ("t.b | to_nice_json(indent=2)", "{\n  \"c\": \"x<\"\n}"),
        ("(t | to_json | from_json).b.c", "x<"),
        ("{'a': [1, 'no']} | to_nice_yaml", "a:\n  - 1\n  - \"no\"\n"),
        ("'a:b' | b64encode ~ ('YTpi' | b64decode)", "YTpia:b"),
        ("('/a/b/c' | basename) ~ ('/a/b/c' | dirname) ~ ('/a' | dirname)", "c/a/b/"),
        (r"driver | regex_replace('^(\d+)\.(?P<minor>\d+).*', '\\1$\\g<minor>\1')", "570$124570"),
        ("'aAa' | regex_replace('a', '-', ignorecase=true, count=2)", "--a"),
        (r"driver | regex_search('\.(\d+)', '\\1') | first", "124"),
        ("driver | regex_search('x') is none", "true"),
        (r"driver | regex_findall('\d+') | join(' ')", "570 124 06"),
        (
            "['gpu1', 'xgpu'] | select('match', 'gpu') | join ~ ('xgpu' is search('gpu') | int)",
            "gpu11",
        ),
        ("(t.a == 1) | ternary('y', 'z')", "y"),
        ("l | flatten | union([3, 4]) | difference([1]) | intersect([4, 2]) | join", "24"),
        (
            "t | combine({'b': {'d': 2}}, recursive=true) | to_json",
            r#"{"a": 1, "b": {"c": "x<", "d": 2}}"#,
        ),
        ("t | combine({'b': 2}) | dict2items | items2dict | to_json", r#"{"a": 1, "b": 2}"#),
        ("'a b' | quote", "'a b'"),
        ("{'changed': true} is changed", "true"),
    ] {
        assert_eq!(render(expression).as_deref(), Ok(expected), "{expression}");
    }
    for (expression, expected) in [
        ("'' is version('1', '<')", "is not a version"),
        ("driver is version('1', '=>')", "is none of"),
        ("[drivr] | to_json", "unknown variable `drivr`"),
        ("drivr | ternary(1, 2)", "unknown variable `drivr`"),
        ("drivr.split()", "`drivr` is undefined"),
        ("'no' | ternary(1, 2)", "would count as true"),
        ("driver | regex_replace('(')", "regex"),
    ] {
        assert_has(&render(expression).unwrap_err(), &[expected]);
    }
    let later = writing("{{ facts.kernel.split('-')[0] }}{% for k, v in t.items() %}{% endfor %}");
    assert!(load(&folder(VARS, &later), &[]).is_ok());
}

#[test]
fn derived_variables_follow_each_host_s_own_and_keep_their_type() {
    let playbook = writing("{{ bin }} {{ next + 1 }}{% if is_new %} new{% endif %} {{ paths[0] }}")
        + "[vars]\nversion = 1\n[derived]\nbin = '{{ prefix }}/bin'\nprefix = '/opt/{{ version }}'\n\
           next = '{{ version + 1 }}'\nis_new = '{{ version > 1 }}'\npaths = ['{{ host.name }}']\n\
           _elsewhere = '{{ set_for_other_hosts }}'";
    let folder = folder(
        "hosts.'b,c' = {}\nhosts.b.vars.version = 2\nhosts.d.vars.prefix = '/own'",
        &playbook,
    );
    let project = load(&folder, &[]).unwrap();
    assert_eq!(
        contents(&project),
        ["/opt/2/bin 4 new b", "/opt/1/bin 3 c", "/own/bin 3 d", "/opt/1/bin 3 a.example"]
    );
    assert_eq!(project.warnings, [""; 0]);
    assert_eq!(contents(&load(&folder, &["version=5", "bin=x"]).unwrap())[2], "x 7 new d");
}
