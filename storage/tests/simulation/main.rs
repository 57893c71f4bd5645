//! Storage on a disk that tears and reorders writes, fills up, fails and loses power.

mod campaign;
mod journal;
mod node;
mod recovery;
mod repair;
mod scenarios;
mod truncation;
mod upkeep;
