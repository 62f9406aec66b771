fn main() -> std::process::ExitCode {
    fabprov::controller_main()
}
