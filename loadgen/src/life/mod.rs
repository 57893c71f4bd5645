//! The measurements of a log's later life: [`compact`] and [`seek`], on a topic from [`fill`].
//!
//! What `fill` writes is a [`history`], in which a record follows from its offset, so any answer
//! can be checked without having kept what was sent. These commands block on one connection at a
//! time. They retry nothing, and any fault ends the run with an error and no report.

mod audit;
pub mod compact;
pub mod fill;
mod flags;
mod history;
mod partition;
pub mod seek;
mod shuffle;

pub use flags::{ConfigureArgs, FillArgs, SeekArgs, TopicArgs};
