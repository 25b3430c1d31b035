fn main() -> std::process::ExitCode {
    imgvet::main()
}
