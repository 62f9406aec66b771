//! The data folders are embedded in the binaries, and cargo can't see that by itself.

fn main() {
    for folder in ["playbooks", "profiles", "templates"] {
        println!("cargo::rerun-if-changed={folder}");
    }
}
