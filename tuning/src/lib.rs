//! CPU topology, pinning profiles and host checks.
//!
//! A [`Host`] is what this process may use, a [`Profile`] is how the operator wants it used, and
//! a [`Plan`] is the CPU of each thread that follows from the two. [`check_host`] tells what
//! in the host's settings would hold that plan back.
//!
//! ```
//! use dhara_tuning::{Host, Profile};
//!
//! let plan = Profile::load("throughput")?.plan(&Host::read()?, Some(2))?;
//! assert_eq!(plan.shards.len(), 2);
//! # Ok::<(), dhara_tuning::Error>(())
//! ```

mod affinity;
mod check;
pub mod cpu_list;
mod error;
#[cfg(test)]
mod fake;
mod host;
mod limits;
mod memory;
mod plan;
mod profile;
pub mod settings_file;
mod signals;
mod tree;
mod uring;

pub use affinity::pin_current_thread;
pub use check::{Finding, Status, check_host};
pub use error::Error;
pub use host::{Card, Cpu, Disk, Host};
pub use limits::{Limits, raise_limits};
pub use memory::{HugePages, MemoryPolicy};
pub use plan::{MAX_SHARDS, Plan, Seat};
pub use profile::Profile;
pub use signals::ignores_hang_ups;
pub use uring::check_io_uring;
