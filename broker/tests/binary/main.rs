//! The real `dhara` binary, driven over its sockets as users drive it.

mod alterations;
mod bad_bytes;
mod broker;
mod compaction;
mod crash;
mod fetch;
mod fetch_sessions;
mod group_requests;
mod groups;
mod idempotence;
mod leader_epochs;
mod lifecycle;
mod list_offsets;
mod long_polls;
mod memory;
mod pipelining;
mod produce;
mod requests;
mod retention;
mod segments;
mod settings;
mod topic_deletion;
mod traffic;
mod tuned_path;
mod versions;
