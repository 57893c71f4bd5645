//! The `dhara` command.

use std::process::ExitCode;

use dhara::cli::{self, Invocation};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match cli::parse().and_then(|Invocation::Serve(config)| dhara::serve::run(config)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("dhara: {error:#}");
            ExitCode::FAILURE
        }
    }
}
