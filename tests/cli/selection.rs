//! Lists of hosts, tables within tables, and `--limit`.

use fabprov_fleet::config::{Project, Selection};

use crate::folder::{Folder, assert_has};

const INVENTORY: &str = "
    groups.rack.vars = { _a = 'rack', _b = 'rack' }
    [hosts.gpu3]
    user = 'own'
    groups = 'spare'
    address = '192.0.2.99'
    [hosts.'gpu[1-4],login']
    address = '192.0.2.[1-4],192.0.2.9'
    user = 'all'
    port = 2222
    groups = 'rack'
    [hosts.'gpu[3-4]']
    user = 'half'
";

#[test]
fn a_part_of_a_range_may_have_its_own_keys() {
    let hosts = Folder::with(&[("inventory.toml", INVENTORY)]).project().inventory.hosts;
    let described = hosts.iter().map(|host| {
        let (user, port) = (host.ssh.user.as_ref().unwrap(), host.ssh.port.unwrap());
        format!("{} {user}@{}:{port} {}", host.name, host.address, host.groups.join(","))
    });
    assert_eq!(
        described.collect::<Vec<_>>(),
        [
            "gpu1 all@192.0.2.1:2222 rack",
            "gpu2 all@192.0.2.2:2222 rack",
            "gpu3 own@192.0.2.99:2222 rack,spare",
            "gpu4 half@192.0.2.4:2222 rack",
            "login all@192.0.2.9:2222 rack",
        ]
    );
    for other in ["a[3-5]", "a[0-1]", "a1,a[2-3]", "b,b", "a2,a2"] {
        let folder =
            Folder::with(&[("inventory.toml", format!("[hosts.'a[1-3]']\n[hosts.'{other}']"))]);
        assert_has(&folder.run(&["graph"], 2), &["is listed twice", "inventory.toml:2"]);
    }
}

#[test]
fn a_limit_leaves_out_what_follows_an_exclamation_mark() {
    let folder = Folder::with(&[("inventory.toml", INVENTORY)]);
    let chosen = |limit: &str| {
        let selection = Selection { limit: vec![limit.into()], ..Selection::default() };
        let project = Project::load(&folder.path().join("inventory.toml"), &selection);
        let names =
            |it: Project| it.hosts.into_iter().map(|(host, _)| host.name).collect::<Vec<_>>();
        project.map_or_else(|error| error.to_string(), |project| names(project).join(" "))
    };
    for (limit, expected) in [
        ("gpu*,!gpu3", "gpu1 gpu2 gpu4"),
        ("!spare,rack", "gpu1 gpu2 gpu4 login"),
        ("!gpu[1,2-3]", "gpu4 login"),
        ("all,!gpu*", "login"),
        ("gpu[1,4],login", "gpu1 gpu4 login"),
        ("gpu*,!gpu33", "--limit: no host or group matches `gpu33`"),
        ("gpu3,!spare", "--limit leaves out every host"),
    ] {
        assert_eq!(chosen(limit), expected, "{limit}");
    }
}
