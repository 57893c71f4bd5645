//! One module for each program in `fuzz_targets/`.

pub mod batches;
pub mod controller;
pub mod coordinators;
pub mod data_folder;
pub mod links;
pub mod logins;
pub mod messages;
pub mod node;
pub mod text;
