//! Packages that come from a URL: `apt_repository` and `apt.deb`. Also what a plan asks of apt.

use crate::lab::Lab;

#[test]
fn a_repository_is_added_with_its_key_and_one_that_apt_refuses_is_taken_out() {
    let Some(lab) = Lab::hosts(1) else { return };
    let (host, url) = (lab.host(1), lab.url("nvidia/debian12/x86_64"));
    let playbook = |keys: &str| {
        lab.playbook(&format!("[tasks.vendor]\napt_repository = {{ url = '{url}', {keys} }}"));
    };
    let files = || host.sh("cd /etc/apt; find keyrings sources.list.d -type f | sort | xargs");
    playbook("key = '/usr/share/nothing'");
    lab.fabprov(&["plan"]).expect_code(2);
    lab.write(
        "other.gpg",
        host.try_sh("cat /usr/share/keyrings/debian-archive-keyring.gpg").stdout,
    );
    playbook("key = 'other.gpg'");
    lab.apply(1).says(&["its sources are back as they were", "NO_PUBKEY"]);
    playbook(&format!("key = '{url}/Release'"));
    lab.apply(1).says(&["not an OpenPGP public key"]);
    assert_eq!(files(), "\n");

    playbook(&format!("key = '{url}/cuda-archive-keyring.gpg'"));
    lab.converge();
    host.sh("apt-cache show libcuda1");
    let requests = lab.source_requests();
    lab.apply(0);
    assert_eq!(lab.source_requests(), requests);
    host.sh("echo damaged >>/etc/apt/keyrings/vendor.gpg");
    assert_eq!(lab.converge().tasks(1, "changed"), ["vendor"]);

    lab.write(
        "key.asc",
        host.sh(&format!(
            "/usr/lib/apt/apt-helper -qq download-file {url}/key.asc /tmp/key; cat /tmp/key"
        )),
    );
    playbook("key = 'key.asc'");
    lab.converge();
    assert_eq!(files(), "keyrings/vendor.asc sources.list.d/vendor.sources\n");
    playbook("state = 'absent'");
    lab.converge();
    assert_eq!(files(), "\n");

    // A second entry with another key would stop apt altogether.
    host.write(
        "/etc/apt/sources.list.d/image.list",
        format!("deb [signed-by=/tmp/key.asc] {url}/ /\n"),
    );
    playbook("key = 'key.asc'");
    lab.fabprov(&["plan", "--check"]).expect_code(0);
}

#[test]
fn a_deb_comes_from_a_url_or_a_path_and_is_downloaded_once() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    // The query tells fabprov's requests from apt's, whose repository has the same file.
    let url = |version: &str| lab.url(&format!("apt/lab-hello_{version}_amd64.deb?own"));
    lab.playbook(&format!(
        "[tasks.a]\napt = {{ deb = '{}', sha256 = '{}' }}",
        url("2.0"),
        "0".repeat(64)
    ));
    lab.apply(1).says(&["the SHA-256 of"]);
    lab.playbook(&format!("[tasks.a]\napt.deb = '{}'", url("2.0")));
    lab.plan().says(&["install lab-hello=2.0"]);
    let downloads = || lab.source_requests().matches("lab-hello_2.0_amd64.deb?own").count();
    let before = downloads();
    lab.converge();
    assert_eq!(downloads(), before + 1);
    assert_eq!(host.sh("lab-hello; find /var/cache/fabprov -name '*.deb'"), "lab-hello 2.0\n");

    lab.playbook(&format!(
        "[tasks.get]\ndownload = {{ url = '{}', path = '/tmp/old.deb' }}\n[tasks.a]\nafter = 'get'\napt.deb = '/tmp/old.deb'",
        url("1.0")
    ));
    lab.plan();
    lab.converge();
    assert_eq!(host.sh("lab-hello"), "lab-hello 1.0\n");
}

#[test]
fn a_plan_shows_what_apt_removes_and_fails_where_apt_would() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    host.sh("apt-get update");
    lab.playbook("[tasks.a]\napt.packages = 'cmkae'");
    lab.fabprov(&["plan"]).expect_code(1).says(&["Unable to locate package cmkae"]);

    // The host's lists are too old to know these. A plan refreshes a copy.
    let source = format!("deb [trusted=yes] {} /\n", lab.url("nvidia/debian12/x86_64"));
    host.write("/etc/apt/sources.list.d/nvidia.list", source);
    let lists = host.sh("ls /var/lib/apt/lists");
    lab.playbook("[tasks.a]\napt = { packages = 'nvidia-fabricmanager-570', hold = true }");
    lab.plan();
    assert_eq!(host.sh("ls /var/lib/apt/lists"), lists);
    lab.converge();

    lab.playbook("[tasks.a]\napt.packages = 'nvidia-fabricmanager'");
    lab.fabprov(&["plan"]).expect_code(1).says(&["held", "set `hold`"]);
    lab.playbook("[tasks.a]\napt = { packages = 'nvidia-fabricmanager', hold = true }");
    lab.plan().says(&["apt also removes nvidia-fabricmanager-570"]);
    lab.converge();
}
