//! `git` where a checkout has submodules, was patched by hand, or follows a tag that moves.

use crate::lab::Lab;

/// A host whose user has `~/origin`, with the tag `v1` and the file `greeting.txt`.
fn lab_with_origin() -> Option<Lab> {
    let lab = Lab::hosts(1)?;
    lab.host(1).user_sh(&format!(
        "git config --global user.name lab; git config --global user.email lab@example.invalid
         git clone --quiet {} origin",
        lab.git_url("hello")
    ));
    Some(lab)
}

fn check_out(lab: &Lab, rev: &str, settings: &str) {
    lab.playbook(&format!(
        "[tasks.a.git]\nurl = '/home/cloud/origin'\npath = '~/work'\nrev = '{rev}'\n{settings}"
    ));
}

#[test]
fn submodules_follow_their_parent_with_no_network_and_work_in_them_is_kept() {
    let Some(lab) = lab_with_origin() else { return };
    let host = lab.host(1);
    host.user_sh(
        "add() { git clone -qb v3 ~/origin $1; git submodule -q add https://git.example/$1.git $1; }
         cd origin; add outer; git commit -qm one; git tag one
         (cd outer; git switch -qc nested v1; add inner; git commit -qm nested)
         git commit -qam two; git tag two",
    );
    check_out(&lab, "one", "");
    lab.converge();
    check_out(&lab, "one", "submodules = true");
    lab.plan().says(&["check out the submodule outer"]);
    lab.converge();
    check_out(&lab, "two", "submodules = true");
    lab.converge();
    host.user_sh("grep 'version 1' work/outer/greeting.txt; test -f work/outer/inner/greeting.txt");

    host.user_sh("cd work/outer; git commit -q --allow-empty -m mine");
    lab.apply(1).says(&["has commits that are on no branch"]);
    host.user_sh("cd work/outer; git branch mine");
    lab.converge();
    host.user_sh("echo mine >>work/outer/greeting.txt");
    check_out(&lab, "v1", "submodules = true");
    lab.apply(1).says(&["edits in outer"]);
    host.user_sh("grep mine work/outer/greeting.txt; git -C work/outer stash");
    lab.converge();
    assert_eq!(host.user_sh("ls work"), "greeting.txt\n");

    host.user_sh("rm -rf work; mv origin/outer mirror");
    let mirror = |url: &str| format!("submodules = true\nsubmodule_urls.outer = '{url}'");
    check_out(&lab, "one", &mirror("/home/cloud/absent"));
    lab.apply(1).says(&["cannot check out the submodule outer", "submodule_urls"]);
    check_out(&lab, "one", &mirror("/home/cloud/mirror"));
    lab.converge();
    host.user_sh("test -f work/outer/greeting.txt");
}

#[test]
fn a_checkout_that_was_patched_by_hand_is_refused_or_stashed() {
    let Some(lab) = lab_with_origin() else { return };
    let host = lab.host(1);
    host.user_sh("git clone -q origin work; sed -i 's/goodbye/by hand\\n&/' work/greeting.txt");
    let patches = "patches = [{ file = 'greeting.txt', find = 'goodbye', replace = 'goodbye!' }, \
                   { file = 'absent.txt', find = 'a', replace = 'b', if_exists = true }]";
    check_out(&lab, "v3", patches);
    lab.apply(1).says(&["where a patch is missing", "git -C /home/cloud/work stash"]);

    for version in [3, 1] {
        check_out(&lab, &format!("v{version}"), &format!("local_edits = 'stash'\n{patches}"));
        lab.plan().says(&["stash the local edits in greeting.txt"]);
        lab.converge();
        assert_eq!(
            host.user_sh("cat work/greeting.txt; git -C work stash show -p | grep '^+by hand'"),
            format!("hello\nversion {version}\ngoodbye!\n+by hand\n")
        );
        host.user_sh("echo 'by hand' >>work/greeting.txt");
    }
}

#[test]
fn a_tag_that_moved_stops_only_a_move_to_it() {
    let Some(lab) = lab_with_origin() else { return };
    let host = lab.host(1);
    check_out(&lab, "v1", "");
    lab.converge();
    host.user_sh(
        "cd origin; echo new >greeting.txt; git commit -qam new; git tag -f -a -m moved v2
         git switch -q --detach; echo aside >greeting.txt; git commit -qam aside; git tag v4; git switch -q main",
    );
    check_out(&lab, "v4", "");
    lab.converge();
    assert_eq!(host.user_sh("cat work/greeting.txt"), "aside\n");

    check_out(&lab, "v2", "");
    lab.apply(1).says(&["the tag v2 has moved", "refs/tags/v2"]);
    check_out(&lab, "refs/tags/v2", "");
    lab.converge();
    assert_eq!(host.user_sh("cat work/greeting.txt"), "new\n");
    host.user_sh("cd origin; echo newer >greeting.txt; git commit -qam newer; git tag -f v2");
    lab.converge();
    assert_eq!(host.user_sh("cat work/greeting.txt"), "newer\n");
}
