//! The measurements of consumer groups: [`first_record`], [`settle`] and [`commits`].
//!
//! Each is made of [`member`]s, which speak either protocol, free of I/O. Here a member stays with the
//! coordinator that it found first, and any fault ends the run with an error and no report.

pub mod commits;
mod committers;
pub mod first_record;
mod flags;
pub mod member;
mod range;
mod roster;
pub mod settle;
mod timings;

pub use flags::{CommitsArgs, FirstRecordArgs, SettleArgs};
