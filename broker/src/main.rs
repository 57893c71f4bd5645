//! The `dhara` command.

use std::process::ExitCode;

use dhara::cli::{self, Invocation};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let result = cli::parse().and_then(|invocation| match invocation {
        Invocation::Serve(config) => dhara::serve::run(*config).map(|()| ExitCode::SUCCESS),
        Invocation::Cluster(cluster) => cluster.run(),
        Invocation::Tune(tune) => tune.run(),
    });
    match result {
        Ok(status) => status,
        Err(error) => {
            eprintln!("dhara: {error:#}");
            ExitCode::FAILURE
        }
    }
}
