//! The command line: thin faces on the library's functions.

pub mod output;

pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::SUCCESS
}
