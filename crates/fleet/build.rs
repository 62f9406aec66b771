//! Data folders are embedded in this crate, and cargo can't see that by itself.

fn main() {
    println!("cargo::rerun-if-changed=playbooks");
    println!("cargo::rerun-if-changed=profiles");
}
