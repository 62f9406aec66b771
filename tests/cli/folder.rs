//! A folder in which fabprov is run.

use std::path::Path;
use std::process::{Command, Stdio};

use fabprov_fleet::config::{Project, Selection};

pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn with<T: AsRef<[u8]>>(files: &[(&str, T)]) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        files.iter().for_each(|(name, content)| folder.write(name, content));
        folder
    }

    pub fn empty() -> Self {
        Self::with::<&str>(&[])
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path().join(name)).unwrap()
    }

    /// Gives stdout, then stderr.
    #[track_caller]
    pub fn run(&self, args: &[&str], expected_code: i32) -> String {
        let mut command = Command::new(env!("CARGO_BIN_EXE_fabprov"));
        let output = command
            .args(args)
            .current_dir(self.path())
            .env("HOME", self.path())
            .stdin(Stdio::null())
            .output()
            .unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(expected_code), "{args:?}: {text}");
        text
    }

    pub fn project(&self) -> Project {
        Project::load(&self.path().join("inventory.toml"), &Selection::default()).unwrap()
    }
}

#[track_caller]
pub fn assert_has(text: &str, expected: &[&str]) {
    for part in expected {
        assert!(text.contains(part), "expected {part:?} in:\n{text}");
    }
}
