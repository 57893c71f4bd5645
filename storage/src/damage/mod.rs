//! Finds the stretches of a segment that are no longer what was written, and keeps account of them.
//!
//! | File | Does |
//! |---|---|
//! | `outline` | Says what a batch must look like where it stands |
//! | `walk` | Goes through a segment, and past its faults |
//! | `holes` | Lists a log's faults until they are repaired |
//! | `audit` | Holds the index files against a walk |
//! | `check` | Is one piece of the scrub's work |
//!
//! `store/scrubbing.rs` decides what is checked when, and `cleaner/mend.rs` repairs.

pub(crate) mod audit;
pub(crate) mod check;
pub(crate) mod holes;
pub(crate) mod outline;
pub(crate) mod walk;
