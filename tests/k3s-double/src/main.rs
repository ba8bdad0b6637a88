fn main() -> std::process::ExitCode {
    k3s_double::cli::main()
}
