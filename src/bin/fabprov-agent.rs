fn main() -> std::process::ExitCode {
    fabprov::agent::main()
}
