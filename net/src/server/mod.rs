//! A shard's end of its connections: frames in, replies out, within its budgets.

mod header;
mod inflow;
mod pipes;
mod reader;
mod reply;
mod socket;

pub use header::RequestHeader;
pub use inflow::Inflow;
pub use pipes::{Pipe, Pipes, SpliceRing};
pub use reader::{Frame, FrameError, FrameLimit, FrameReader};
pub use reply::{Part, Reply};
pub use socket::{Listener, Socket};
