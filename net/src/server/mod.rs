//! The broker's end of a client connection: frames in, replies out, within a shard's budgets.

mod header;
mod pipes;
mod reader;
mod reply;
mod socket;

pub use header::RequestHeader;
pub use pipes::{Pipe, Pipes, SpliceRing};
pub use reader::{Frame, FrameError, FrameReader};
pub use reply::{Part, Reply};
pub use socket::{Listener, Socket};
