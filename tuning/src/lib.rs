//! CPU topology, pinning profiles and host checks.
//!
//! A [`Host`] is what this process may use, a [`Profile`] is how the operator wants it used, and
//! a [`Plan`] is the CPU of each thread that follows from the two.
//!
//! ```
//! use dhara_tuning::{Host, Profile};
//!
//! let plan = Profile::load("throughput")?.plan(&Host::read()?, Some(2))?;
//! assert_eq!(plan.shards.len(), 2);
//! # Ok::<(), dhara_tuning::Error>(())
//! ```

mod affinity;
mod cgroup;
mod cpu_list;
mod error;
mod host;
mod limits;
mod plan;
mod profile;
pub mod settings_file;
mod uring;

pub use affinity::pin_current_thread;
pub use error::Error;
pub use host::{Cpu, Host};
pub use limits::{Limits, raise_limits};
pub use plan::{MAX_SHARDS, Plan};
pub use profile::Profile;
pub use uring::check_io_uring;
