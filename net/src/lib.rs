//! Bytes between cores and hosts: framing, guarded Kafka decoding, sockets, zero-copy sends, the
//! cross-core bus, and the client that our tools share.

pub mod budget;
pub mod bus;
pub mod client;
pub mod guard;
pub mod reactor;
pub mod server;
pub mod timer;
pub mod turns;
pub mod varint;
