#[cfg(target_os = "linux")]
mod verbs_loading;

#[cfg(target_os = "linux")]
fn main() -> std::process::ExitCode {
    fabprov_agent::main()
}

#[cfg(not(target_os = "linux"))]
fn main() -> std::process::ExitCode {
    eprintln!("the agent runs only on Linux; docs/install.md says how to get one for the hosts");
    std::process::ExitCode::FAILURE
}
