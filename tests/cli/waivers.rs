//! The inventory's `[[waivers]]`.

use fabprov_validate::waivers;

use crate::folder::{Folder, assert_has};

fn with(waiver: &str) -> Folder {
    let hosts = "[hosts.'node[1-3].example']";
    Folder::with(&[("inventory.toml", format!("{hosts}\n[[waivers]]\n{waiver}\n"))])
}

#[test]
fn hosts_are_chosen_as_by_limit_and_a_day_needs_no_quotes() {
    let read = |more: &str| {
        let folder = with(&format!("code = 'iommu-on'\nreason = 'ticket 7'\n{more}"));
        let waiver = waivers::read(&folder.project().inventory).unwrap().remove(0);
        (waiver.hosts.map(|hosts| hosts.len()), waiver.expired)
    };
    assert_eq!(read("until = '2999-01-31'"), (None, None));
    assert_eq!(
        read("hosts = 'node*,!node2*'\nuntil = 2020-01-31"),
        (Some(2), Some("2020-01-31".into()))
    );
}

#[test]
fn a_waiver_that_could_not_mean_what_it_says_is_refused_with_its_line() {
    for (waiver, complaint) in [
        ("code = 'iommu'\nreason = 'x'", "unknown finding `iommu`"),
        ("code = 'iommu-on'\nreason = ' '", "has no reason"),
        ("code = 'iommu-on'\nreason = 'x'\nhosts = 'node9'", "node9"),
        ("code = 'iommu-on'\nreason = 'x'\nuntil = 'March'", "expected a day"),
        ("code = 'interrupted'\nreason = 'x'", "can't be waived"),
    ] {
        assert_has(&with(waiver).run(&["graph"], 2), &[complaint, "inventory.toml:"]);
    }
}
