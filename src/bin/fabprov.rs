fn main() -> std::process::ExitCode {
    fabprov::cli::main()
}
