//! The main thread once the shards run: it takes signals, watches the disk's free space, and ends
//! the node.

use std::os::fd::AsFd;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use dhara_net::bus::Endpoint;
use dhara_storage::SpaceKeeper;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::shard::{Message, Places, Shard, ToMain};

const TICK: Duration = Duration::from_millis(100);
/// Whatever is not at rest by then stays in the journals, for the next start.
const STOP_PATIENCE: Duration = Duration::from_secs(8);
const COUNT_PATIENCE: Duration = Duration::from_secs(1);

/// The signals that the node answers.
pub struct Signals(SignalFd);

impl Signals {
    /// Call before any thread is started, so that each inherits the mask and none is interrupted.
    pub fn take_over() -> Result<Self> {
        let set = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGUSR1]);
        set.thread_block()?;
        Ok(Self(SignalFd::with_flags(
            &set,
            SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC,
        )?))
    }
}

pub enum Ending {
    Stopped,
    /// A write or a sync failed, so what the disk holds is unknown until it is recovered.
    Failed(anyhow::Error),
}

pub struct Supervisor {
    pub bus: Endpoint<Message>,
    pub places: Places,
    pub signals: Signals,
    pub space: SpaceKeeper,
    /// Why a shard could not start.
    pub stillborn: Receiver<anyhow::Error>,
}

impl Supervisor {
    /// Calls `serving` once every shard serves, and returns when the node should end.
    pub fn run(mut self, serving: impl FnOnce()) -> Result<Ending> {
        let mut serving = Some(serving);
        let (mut started, mut messages) = (0, Vec::new());
        loop {
            if let Ok(error) = self.stillborn.try_recv() {
                return Err(error);
            }
            for message in self.receive(&mut messages) {
                match message {
                    ToMain::Started => started += 1,
                    ToMain::Failed(error) => return Ok(Ending::Failed(error)),
                    ToMain::Stopped | ToMain::Counted => {}
                }
            }
            if let Some(serving) = serving.take_if(|_| started == self.places.shards) {
                serving();
            }
            match self.signals.0.read_signal()? {
                Some(signal) if signal.ssi_signo == Signal::SIGUSR1 as u32 => {
                    self.tell_all(Shard::log_counters)
                }
                Some(_) => return self.stop().context("the stop was not clean"),
                None => {}
            }
            if let Err(error) = self.space.check() {
                return Ok(Ending::Failed(error.into()));
            }
            self.bus.wait(Some(self.signals.0.as_fd()), TICK);
        }
    }

    fn stop(mut self) -> Result<Ending> {
        tracing::info!("stopping");
        self.tell_all(Shard::stop);
        if !self.hear_from_all(|message| matches!(message, ToMain::Stopped), STOP_PATIENCE)? {
            tracing::warn!("some writes are only in the journals, and the next start replays them");
        }
        self.tell_all(Shard::log_counters);
        self.hear_from_all(|message| matches!(message, ToMain::Counted), COUNT_PATIENCE)?;
        tracing::info!("stopped");
        Ok(Ending::Stopped)
    }

    fn tell_all(&mut self, work: fn(&Shard)) {
        for to in 0..self.places.shards {
            self.bus.send(to, Message::run(move |shard| work(shard)));
        }
    }

    /// Says whether every shard sent the awaited message in time.
    fn hear_from_all(
        &mut self,
        is_awaited: fn(&ToMain) -> bool,
        patience: Duration,
    ) -> Result<bool> {
        let (deadline, mut heard, mut messages) = (Instant::now() + patience, 0, Vec::new());
        while heard < self.places.shards && Instant::now() < deadline {
            self.space.check()?;
            self.bus.wait(None, TICK);
            for message in self.receive(&mut messages) {
                heard += usize::from(is_awaited(&message));
                if let ToMain::Failed(error) = message {
                    return Err(error);
                }
            }
        }
        Ok(heard >= self.places.shards)
    }

    fn receive<'a>(
        &mut self,
        messages: &'a mut Vec<Message>,
    ) -> impl Iterator<Item = ToMain> + use<'a> {
        self.bus.receive(messages);
        messages.drain(..).map(|message| match message {
            Message::Main(message) => *message,
            _ => unreachable!("not for the main thread"),
        })
    }
}
