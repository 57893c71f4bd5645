//! The pipes that file ranges pass through on their way to a socket, without being copied.
//!
//! Large pipes are scarce, since an unprivileged user gets about 64. So a shard pools a few, and a
//! reply that gets none is copied instead.

use std::cell::{Cell, RefCell};
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};

use super::socket::{Patience, Socket};
use crate::turns::take_turn;

const PIPE_BYTES: usize = 1 << 20;

/// Reads a file into a pipe without blocking the shard.
pub trait SpliceRing {
    fn fill(
        &self,
        pipe: &Arc<OwnedFd>,
        file: &Arc<OwnedFd>,
        range: Range<u64>,
    ) -> impl Future<Output = io::Result<usize>>;
}

struct Ends {
    read: OwnedFd,
    write: Arc<OwnedFd>,
}

struct Shared {
    idle: RefCell<Vec<Ends>>,
    /// How many more may be made.
    unmade: Cell<usize>,
}

/// A shard's pool of pipes.
pub struct Pipes(Rc<Shared>);

/// A pipe on loan from its pool.
pub struct Pipe {
    /// Away while it holds bytes, so that a pipe which an error left unemptied is never lent again.
    ends: Option<Ends>,
    pool: Rc<Shared>,
}

impl Pipes {
    pub fn new(most: usize) -> Self {
        Self(Rc::new(Shared {
            idle: RefCell::default(),
            unmade: Cell::new(most),
        }))
    }

    pub fn take(&self) -> Option<Pipe> {
        let idle = self.0.idle.borrow_mut().pop();
        Some(Pipe {
            ends: Some(idle.or_else(|| self.make())?),
            pool: Rc::clone(&self.0),
        })
    }

    fn make(&self) -> Option<Ends> {
        self.0.unmade.set(self.0.unmade.get().checked_sub(1)?);
        let made = pipe_with(PipeFlags::CLOEXEC).and_then(|(read, write)| {
            fcntl_setpipe_size(&write, PIPE_BYTES)?;
            let write = Arc::new(write);
            Ok(Ends { read, write })
        });
        if let Err(error) = made {
            self.0.unmade.set(0);
            tracing::warn!(
                "no more large pipes can be made ({error}), so some fetches are copied, which is \
                 slower. Raise fs.pipe-user-pages-soft and fs.pipe-max-size"
            );
        }
        made.ok()
    }
}

impl Pipe {
    pub(super) async fn send(
        &mut self,
        ring: &impl SpliceRing,
        file: &Arc<OwnedFd>,
        mut range: Range<u64>,
        socket: &Socket,
        patience: &mut Patience<'_>,
    ) -> io::Result<()> {
        let ends = self.ends.take().expect("not used after an error");
        while !range.is_empty() {
            let piece = range.start..range.end.min(range.start + PIPE_BYTES as u64);
            let mut held = ring.fill(&ends.write, file, piece).await?;
            if held == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            range.start += held as u64;
            // The pages are in memory by now, so this half needs no ring.
            while held > 0 {
                take_turn(held).await;
                match splice(&ends.read, None, socket, None, held, SpliceFlags::NONBLOCK) {
                    Ok(moved) => {
                        (held, patience.moved_bytes) = (held - moved, patience.moved_bytes + moved)
                    }
                    Err(Errno::AGAIN | Errno::INTR) => patience.wait(socket.writable()).await?,
                    Err(error) => return Err(error.into()),
                }
            }
        }
        self.ends = Some(ends);
        Ok(())
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        match self.ends.take() {
            Some(ends) => self.pool.idle.borrow_mut().push(ends),
            None => self.pool.unmade.update(|unmade| unmade + 1),
        }
    }
}
