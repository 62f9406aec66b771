//! Which boot this is, and which kernel boots next.

use std::path::{Path, PathBuf};

use fabprov_model::error::{Error, Result};

use super::{files, read_value};

pub fn id() -> String {
    read_value("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

pub fn is_well_formed_id(id: &str) -> bool {
    id.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && id.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}

/// The release that the boot loader will pick, which after an upgrade is not the running one.
pub fn next_kernel() -> Result<String> {
    next_kernel_under(Path::new("/"))
}

pub fn next_kernel_under(root: &Path) -> Result<String> {
    let boot = root.join("boot");
    let release = |kernel: &Path| {
        let name = files::name_of(&kernel.canonicalize().ok()?);
        name.strip_prefix("vmlinuz-").map(String::from)
    };
    let by_grub = [boot.join("grub"), boot.join("grub2")].iter().find_map(|folder| {
        let saved = read_value(folder.join("grubenv")).unwrap_or_default();
        let kernel = grub_default(&read_value(folder.join("grub.cfg"))?, &saved)?;
        release(&boot.join(kernel.file_name()?)).or_else(|| release(&kernel))
    });
    // Other boot loaders start the newest kernel.
    let newest = || {
        let releases = files::list(&boot).into_iter().filter_map(|path| release(&path));
        releases.max_by_key(|release| numbers_in(release))
    };
    by_grub.or_else(newest).ok_or_else(|| {
        Error::new("there is no kernel in /boot, so this host does not boot from its own disk")
            .hint("skip the `initramfs` task here with `when`, and change the image that it boots")
    })
}

fn numbers_in(release: &str) -> Vec<u64> {
    release.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}

/// The ways to name a menu item: its place, its title and its id.
type Names = Vec<String>;

/// The kernel of GRUB's default entry.
fn grub_default(config: &str, saved: &str) -> Option<PathBuf> {
    let variable = |name: &str| {
        let value = saved.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
        value.filter(|value| !value.is_empty()).map(String::from)
    };
    let mut default = None;
    let mut entries: Vec<(Vec<Names>, PathBuf)> = Vec::new();
    // One item for each open brace; functions have no names.
    let mut open: Vec<Option<Names>> = Vec::new();
    let mut counts = vec![0];
    for words in config.lines().filter_map(shlex::split) {
        match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["set", "default=${next_entry}"] => {}
            ["set", "default=${saved_entry}"] => default = variable("saved_entry"),
            ["set", setting] if setting.starts_with("default=") => {
                default = Some(setting["default=".len()..].into())
            }
            ["menuentry" | "submenu", title, rest @ .., "{"] => {
                let count = counts.last_mut()?;
                let id = rest
                    .iter()
                    .skip_while(|word| !["$menuentry_id_option", "--id"].contains(word))
                    .nth(1);
                open.push(Some(
                    [count.to_string(), (*title).into()]
                        .into_iter()
                        .chain(id.map(|id| (*id).into()))
                        .collect(),
                ));
                *count += 1;
                counts.push(0);
            }
            [.., "{"] => open.push(None),
            ["}"] if open.pop()?.is_some() => drop(counts.pop()),
            ["linux" | "linuxefi" | "linux16", kernel, ..] => {
                entries.push((open.iter().flatten().cloned().collect(), kernel.into()));
            }
            _ => {}
        }
    }
    let choice = variable("next_entry").or(default).unwrap_or_default();
    let is_chosen = |path: &[Names]| {
        path.len() == choice.split('>').count()
            && path
                .iter()
                .zip(choice.split('>'))
                .all(|(names, step)| names.iter().any(|name| name == step))
    };
    // GRUB starts the first entry when the default names none.
    entries
        .iter()
        .find(|(path, _)| is_chosen(path))
        .or(entries.first())
        .map(|(_, kernel)| kernel.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(default: &str, saved: &str) -> String {
        let config = format!(
            r#"if [ "${{next_entry}}" ] ; then
   set default="${{next_entry}}"
else
   set default="{default}"
fi
function load_video {{
  insmod all_video
}}
menuentry 'Linux' --class os $menuentry_id_option 'simple' {{
	linux	/boot/vmlinuz-6.8.0-10 root=/dev/vda ro
}}
submenu 'More options' $menuentry_id_option 'advanced' {{
	menuentry 'Linux 10' $menuentry_id_option 'ten' {{
		linux	/boot/vmlinuz-6.8.0-10 ro
	}}
	menuentry 'Linux 9' $menuentry_id_option 'nine' {{
		linux	/boot/vmlinuz-6.8.0-9 ro
	}}
}}"#
        );
        files::name_of(&grub_default(&config, saved).unwrap())
    }

    #[test]
    fn grub_s_choice_is_followed() {
        for (default, saved, expected) in [
            ("0", "", "10"),
            ("1>1", "", "9"),
            ("More options>Linux 9", "", "9"),
            ("${saved_entry}", "saved_entry=advanced>nine\n", "9"),
            ("0", "saved_entry=advanced>nine\n", "10"),
            ("0", "next_entry=1>nine\n", "9"),
            ("gone", "next_entry=\n", "10"),
        ] {
            assert_eq!(
                next(default, saved),
                format!("vmlinuz-6.8.0-{expected}"),
                "{default} {saved}"
            );
        }
    }

    #[test]
    fn releases_sort_by_number() {
        assert!(numbers_in("5.15.0-100-generic") > numbers_in("5.15.0-99-generic"));
    }

    #[test]
    fn error_text_is_no_boot_id() {
        assert!(is_well_formed_id("0b1f0c7e-5a54-4c0e-9d6b-3f6f2f1f7a10"));
        assert!(!is_well_formed_id("") && !is_well_formed_id("System is going down"));
    }
}
