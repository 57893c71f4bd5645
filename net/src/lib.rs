//! Bytes between cores and hosts: framing, guarded Kafka decoding, sockets, TLS, zero-copy sends, the
//! cross-core bus, and the client that our tools share.

pub mod budget;
pub mod bus;
pub mod client;
pub mod duration;
pub mod guard;
pub mod reactor;
pub mod sasl;
pub mod secret_file;
pub mod server;
pub mod stream;
pub mod timer;
pub mod tls;
pub mod turns;
pub mod varint;
