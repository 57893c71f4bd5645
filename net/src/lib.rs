//! Framing, guarded Kafka decoding, sockets, the cross-core bus and the shared client.

pub mod client;
pub mod guard;
