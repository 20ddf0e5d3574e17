use std::process::ExitCode;

fn main() -> ExitCode {
    kubecast::cli::main()
}
