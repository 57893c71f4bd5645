//! The HTTP port: probes, metrics and the console. It changes nothing.
//!
//! It has a thread of its own, and learns all that it shows by [asking](crate::inspect) over the bus.
//!
//! | Module | Owns |
//! |---|---|
//! | `server` | Connections, TLS and their limits |
//! | `routes` | Which request gets what |
//! | `guard` | The Host header, logins, and what a viewer may see |
//! | `nodes` | Asking this node and the others |
//! | `metrics`, `exposition` | What Prometheus is told, and its format |
//! | `console` | The pages, and the history behind their plots |

mod console;
mod exposition;
mod guard;
mod metrics;
mod nodes;
mod routes;
mod server;

pub use self::server::Server;
