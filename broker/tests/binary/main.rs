//! The real `dhara` binary, driven over its sockets as users drive it.

mod broker;
mod lifecycle;
