#[cfg(target_os = "linux")]
mod verbs_loading;

fn main() -> std::process::ExitCode {
    fabprov::controller_main()
}
