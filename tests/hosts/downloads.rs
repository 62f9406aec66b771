//! The kind `download`.

use crate::lab::Lab;

#[test]
fn a_download_is_checked_mended_and_unpacked_only_into_its_folder() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    lab.sh("mkdir -p served one/bin two/bin; echo 1 >one/bin/tool; echo 1 >one/old; echo 2 >two/bin/tool
        tar -C one -czf served/1.tgz .; tar -C two -czf served/2.tgz .; tar -C two -cJf served/2.txz .
        tar -C two/bin -Pcf served/up.tar ../bin/../../one/old
        ln -s /tmp link; tar -cf served/link.tar link; rm link; mkdir link; touch link/out; tar -rf served/link.tar link/out");
    let url = lab.serve_folder("files", lab.dir().join("served"));
    let playbook = |file: &str, keys: &str| {
        lab.playbook(&format!("[tasks.a]\ndownload = {{ url = '{url}/{file}', {keys} }}"));
    };
    let checksum = lab.sh("sha256sum <served/1.tgz | cut -c 1-64");
    let checked = format!("path = '~/dl/1.tgz', mode = '0600', sha256 = '{}'", checksum.trim());
    playbook("1.tgz", &checked);
    lab.converge();
    playbook("2.tgz", &checked);
    lab.fabprov(&["plan", "--check"]).expect_code(0);
    host.user_sh("echo mine >dl/1.tgz");
    lab.apply(1).says(&["the SHA-256 of"]);
    playbook("gone", &checked);
    lab.apply(1).says(&["404"]);
    assert_eq!(host.user_sh("cat dl/1.tgz; ls -A dl; stat -c %a dl/1.tgz"), "mine\n1.tgz\n600\n");

    playbook("1.tgz", "path = '~/app', unpack = true");
    lab.converge();
    host.user_sh("rm app/bin/tool; touch app/mine");
    lab.converge().says(&["app/bin/tool is missing"]);
    playbook("2.txz", "path = '~/app', unpack = true");
    lab.apply(1).says(&["install xz-utils"]);
    playbook("2.tgz", "path = '~/app', unpack = true");
    lab.converge();
    for escaping in ["up.tar", "link.tar"] {
        playbook(escaping, "path = '~/app', unpack = true");
        lab.apply(1).says(&["cannot unpack"]);
    }
    let found = host.user_sh("cat app/bin/tool; ls -A app; test ! -e /tmp/out -a ! -e one");
    assert_eq!(found, "2\nbin\nmine\n");
}

#[test]
fn archives_share_a_folder_and_bring_no_rights_of_their_own() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    lab.sh("mkdir -p served a1/bin a1/old/deep a1/moved a2/bin b/lib
        touch a1/bin/a a1/old/deep/file a1/moved/file a2/bin/a b/lib/b; echo both | tee a1/LICENSE >b/LICENSE
        chmod 6777 a?/bin/a; for name in a1 a2 b; do tar -C $name -cf served/$name.tar .; done");
    let url = lab.serve_folder("files", lab.dir().join("served"));
    let playbook = |first: &str| {
        let task = |name: &str, file: &str| {
            format!(
                "[tasks.{name}]\nbecome = true\ndownload = {{ url = '{url}/{file}.tar', path = '/home/cloud/app', unpack = true }}\n"
            )
        };
        lab.playbook(&(task("a", first) + &task("b", "b")));
    };
    playbook("a1");
    lab.converge();
    assert_eq!(host.user_sh("stat -c '%a %U' app/bin/a app/lib"), "755 cloud\n755 cloud\n");
    host.user_sh("chmod -x app/bin/a");
    lab.converge().says(&["app/bin/a is no longer executable"]);

    host.user_sh("mv app/moved outside; ln -s ../outside app/moved");
    playbook("a2");
    assert_eq!(lab.converge().tasks(1, "changed"), ["a"]);
    let files = host.user_sh("find app outside -mindepth 1 | sort | xargs");
    assert_eq!(files, "app/LICENSE app/bin app/bin/a app/lib app/lib/b app/moved outside/file\n");
}

#[test]
fn a_version_that_comes_back_under_its_old_name_is_unpacked_again() {
    let Some(lab) = Lab::hosts(1) else { return };
    lab.sh("mkdir served; for v in 1 2; do mkdir $v; echo $v | tee $v/tool >$v/lib$v; tar -C $v --mtime=@0 -cf served/$v.tar .; done");
    let url = lab.serve_folder("files", lab.dir().join("served"));
    for (version, mode) in [(1, 755), (2, 644), (1, 755)] {
        lab.playbook(&format!(
            "[tasks]
            plain.download = {{ url = '{url}/1.tar', path = '~/plain', mode = {mode} }}
            app = {{ for_each = [{version}], download = {{ url = '{url}/{{{{ item }}}}.tar', path = '~/app', unpack = true }} }}"
        ));
        lab.converge();
        assert_eq!(
            lab.host(1).user_sh("cat app/tool; stat -c %a plain"),
            format!("{version}\n{mode}\n")
        );
    }
}

#[test]
fn a_download_settles_in_a_shared_home_and_for_an_account_with_none() {
    let Some(lab) = Lab::hosts_with_one_home(2) else { return };
    lab.write("served/file", "text");
    let url = lab.serve_folder("files", lab.dir().join("served"));
    lab.playbook(&format!(
        "[tasks]
        shared.download = {{ url = '{url}/file', path = '~/file' }}
        homeless = {{ become = 'nobody', download = {{ url = '{url}/file', path = '/tmp/file' }} }}"
    ));
    lab.converge();
    assert_eq!(lab.host(2).user_sh("stat -c %U file /tmp/file"), "cloud\nnobody\n");
}
