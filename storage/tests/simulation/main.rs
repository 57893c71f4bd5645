//! Storage on a disk that tears and reorders writes, fills up, fails and loses power.

mod campaign;
mod node;
mod scenarios;
mod truncation;
mod upkeep;
