//! The hosts that the controller has disrupted and not seen since. A host that never comes back
//! can't say so itself, and the run may be killed before the other hosts have heard of it.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

/// An empty file for each. A folder that can't be written is no reason to leave a fleet as it is.
pub struct Unseen(PathBuf);

impl Unseen {
    pub fn beside_inventory(folder: &Path) -> Self {
        Self(folder.join(".fabprov/unseen"))
    }

    pub fn add(&self, host: &str) {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.0);
        let _ = made.and_then(|()| File::create(self.0.join(host)));
    }

    pub fn has(&self, host: &str) -> bool {
        self.0.join(host).exists()
    }

    pub fn remove(&self, host: &str) {
        let _ = std::fs::remove_file(self.0.join(host));
    }
}
