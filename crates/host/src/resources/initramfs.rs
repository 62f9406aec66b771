//! `initramfs`: the image of the kernel that boots next reads whole, and holds the options of the
//! `modprobe` tasks upstream. A rebuild that can't be proved is undone.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fabprov_model::error::{Error, Result};
use serde::{Deserialize, Serialize};

use super::{Context, Diff, Lock, Modprobe, Outputs, Resource, Situation};
use crate::system::files::IoContext;
use crate::system::modules::Config;
use crate::system::process::Runner;
use crate::system::{boot, files, initrd, modules, sha256, state_dir};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Initramfs {}

pub struct Image {
    release: String,
    path: PathBuf,
    /// Its modprobe.d files, or why it would not boot.
    config: Result<Config>,
    has_old_driver: bool,
}

/// Reading an image takes seconds, so the result is kept for as long as the file stays the same.
#[derive(Serialize, Deserialize)]
struct Proof {
    identity: String,
    contents: initrd::Contents,
}

/// Whether the module on disk has changed since the image took its copy.
fn is_superseded(module: &Path, hash: &str, image: &fs::Metadata) -> bool {
    let changed = |file: &fs::Metadata| (file.ctime(), file.ctime_nsec());
    // An image may hold it decompressed, and then only the times can tell.
    let on_disk = files::list(files::parent_of(module))
        .into_iter()
        .find(|path| files::name_of(path).starts_with("nvidia.ko"));
    on_disk.is_none_or(|path| {
        let is_newer = path
            .metadata()
            .is_ok_and(|file| changed(&file) > changed(image) || file.mtime() > image.mtime());
        is_newer && (path != module || fs::read(&path).is_ok_and(|bytes| sha256(bytes) != hash))
    })
}

impl Image {
    pub fn of_next_boot(may_record: bool) -> Result<Self> {
        let release = boot::next_kernel()?;
        let by_dracut = PathBuf::from(format!("/boot/initramfs-{release}.img"));
        let path = if by_dracut.exists() {
            by_dracut
        } else {
            format!("/boot/initrd.img-{release}").into()
        };
        let Some(file) = files::metadata(&path)? else {
            return Ok(Self {
                release,
                path,
                config: Err(Error::new("it is missing")),
                has_old_driver: false,
            });
        };
        fs::File::open(&path).at("read", &path)?;
        let identity = format!(
            "{release} {} {} {}.{}",
            file.ino(),
            file.len(),
            file.ctime(),
            file.ctime_nsec()
        );
        let record = state_dir().join("initramfs.json");
        let contents = match files::read_json::<Proof>(&record)
            .filter(|proof| proof.identity == identity)
        {
            Some(proof) => Ok(proof.contents),
            None => initrd::read(&path).inspect(|contents| {
                if may_record {
                    let _ =
                        files::write_json(&record, &Proof { identity, contents: contents.clone() });
                }
            }),
        };
        let driver = contents.as_ref().ok().and_then(|contents| contents.driver.as_ref());
        let has_old_driver =
            driver.is_some_and(|(module, hash)| is_superseded(module, hash, &file));
        Ok(Self {
            release,
            path,
            config: contents.map(|contents| Config::new(contents.configs)),
            has_old_driver,
        })
    }

    /// Why an image that is there would not boot. Some hosts need none.
    pub fn damage(&self) -> Option<Error> {
        let why = self.config.as_ref().err().filter(|_| self.path.exists())?;
        Some(why.clone().context(self.path.display()))
    }

    /// Why this image will not do.
    pub fn faults(&self, tasks: &[Modprobe], host: &Config) -> Vec<String> {
        let config = match &self.config {
            Ok(config) => config,
            Err(why) => return vec![why.to_string()],
        };
        let lacks = |task: &Modprobe| {
            let wanted = host.merged(&task.module, &task.declared());
            let unmet = modules::unmet(&wanted, &config.effective(&task.module));
            (!unmet.is_empty())
                .then(|| format!("it lacks {} for {}", unmet.join(" and "), task.module))
        };
        let is_old = self.has_old_driver && tasks.iter().any(|task| task.module == "nvidia");
        let old = is_old.then(|| "its nvidia module is not the installed one".to_owned());
        let unblocked =
            tasks.iter().filter(|task| task.blocks() && !config.blacklists(&task.module));
        let unblocked = unblocked.map(|task| format!("it does not block {}", task.module));
        tasks.iter().filter_map(lacks).chain(unblocked).chain(old).collect()
    }

    fn backup(&self) -> PathBuf {
        // A leading word keeps boot loaders and update-initramfs from taking it for an image.
        self.path.with_file_name(format!("fabprov-old.{}", files::name_of(&self.path)))
    }

    /// Makes room for, and takes, a copy of an image that boots. A broken one never replaces it.
    fn keep_copy(&self) -> Result<()> {
        let folder = files::parent_of(&self.path);
        let size = |path: &Path| fs::metadata(path).map_or(0, |file| file.len());
        let (image, backup) = (size(&self.path), size(&self.backup()));
        let disk = nix::sys::statvfs::statvfs(folder)
            .map_err(std::io::Error::from)
            .at("measure", folder)?;
        let free = u128::from(disk.blocks_available()) * u128::from(disk.fragment_size());
        // The new image is written beside the old one, and may be larger.
        let for_copy = if self.config.is_ok() { image.saturating_sub(backup) } else { 0 };
        let needed = for_copy + image.max(backup) * 5 / 4;
        if free < needed.into() {
            return Err(Error::new(format!(
                "{} has {} MiB free, and a safe rebuild needs {} MiB",
                folder.display(),
                free >> 20,
                needed.div_ceil(1 << 20)
            ))
            .hint("remove old kernels, for example with `apt-get autoremove --purge`"));
        }
        if self.config.is_ok() {
            fs::copy(&self.path, self.backup()).at("write", &self.backup())?;
            nix::unistd::sync();
        }
        Ok(())
    }

    fn rebuild(&self, runner: &Runner) -> Result<String> {
        if self.path.extension().is_some_and(|extension| extension == "img") {
            return runner
                .run(runner.tool("dracut").arg("--force").arg(&self.path).arg(&self.release));
        }
        let mode = if self.path.exists() { "-u" } else { "-c" };
        runner.run(runner.tool("update-initramfs").args([mode, "-k", &self.release]))
    }

    /// Says how it went.
    fn restore(&self) -> String {
        if initrd::read(&self.backup()).is_err() {
            return "there is no good image to put back: DO NOT reboot this host".into();
        }
        let restored = fs::rename(self.backup(), &self.path);
        nix::unistd::sync();
        match restored {
            Ok(()) => "the old image is back in place".into(),
            Err(why) => format!(
                "DO NOT reboot this host before {} is moved back ({why})",
                self.backup().display()
            ),
        }
    }
}

impl Resource for Initramfs {
    type State = (Image, Config);

    const SEES_MODULES: bool = true;
    const NEEDS_ROOT: bool = true;
    const ACTS_WITHOUT_DEBT: bool = true;
    const OUTPUTS: &'static [&'static str] = &["kernel", "path"];

    fn locks(&self, _: &Path) -> Vec<Lock> {
        vec![Lock::Packages, Lock::ModuleOptions]
    }

    fn observe(&self, context: &Context) -> Result<Self::State> {
        Ok((Image::of_next_boot(context.situation.applying)?, Config::of_host()))
    }

    fn diff(&self, (image, host): &Self::State, situation: &Situation) -> Result<Diff> {
        let mut diff = Diff::default();
        diff.output("kernel", &image.release);
        diff.output("path", image.path.display());
        let mut reasons = image.faults(&situation.modules, host);
        if reasons.is_empty() && situation.is_owed() {
            reasons.push(situation.debt());
        }
        if !reasons.is_empty() {
            diff.change(format!("rebuild {} ({})", image.path.display(), reasons.join("; ")));
        }
        Ok(diff)
    }

    fn apply(&self, (image, host): &Self::State, _: &Diff, context: &Context) -> Result<Outputs> {
        image.keep_copy()?;
        let proved = image.rebuild(&context.runner).and_then(|printed| {
            nix::unistd::sync();
            context.runner.report("reading the new image back");
            match &Image::of_next_boot(true)?.faults(&context.situation.modules, host)[..] {
                [] => Ok(Outputs::new()),
                faults => {
                    Err(Error::new(format!("the new image is no good: {}", faults.join("; ")))
                        .with_output(printed))
                }
            }
        });
        proved.map_err(|error| {
            error
                .context(format!("rebuilding {} failed, and {}", image.path.display(), image.restore()))
                .hint("check the free space in /boot and /var/tmp, and the settings and hooks in /etc/initramfs-tools")
        })
    }
}
