//! The main thread once the shards run: it takes signals, watches the disk's free space and the
//! certificates, and ends the node.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use dhara_net::bus::Endpoint;
use dhara_storage::SpaceKeeper;

use super::clean_stop::CleanStop;
use super::keyring::Reloader;
use super::signals::Signals;
use crate::shard::{Message, Node, Shard, ToConsensus, ToMain};

const TICK: Duration = Duration::from_millis(100);
/// The three stages of a stop end this long after its start, at the latest.
const HANDED_OVER_BY: Duration = Duration::from_secs(5);
const SETTLED_BY: Duration = Duration::from_secs(8);
const COUNTED_BY: Duration = Duration::from_millis(8_500);

pub enum Ending {
    Stopped,
    /// A write or a sync failed, so what the disk holds is unknown until it is recovered.
    Failed(anyhow::Error),
}

/// What the other threads have reported.
#[derive(Default)]
struct Heard {
    epoch: Option<i64>,
    has_handed_over: bool,
    stopped: usize,
    counted: usize,
    failure: Option<anyhow::Error>,
}

pub struct Supervisor {
    pub bus: Endpoint<Message>,
    pub node: Arc<Node>,
    pub signals: Signals,
    pub space: SpaceKeeper,
    pub clean_stop: CleanStop,
    pub reloader: Reloader,
    /// Why a thread could not start.
    pub stillborn: Receiver<anyhow::Error>,
}

impl Supervisor {
    /// Calls `serving` once clients are served, and returns when the node should end.
    pub fn run(mut self, serving: impl FnOnce()) -> Result<Ending> {
        let (mut serving, mut heard) = (Some(serving), Heard::default());
        loop {
            self.listen(&mut heard)?;
            match heard.failure.take() {
                // Another start would only fail in the same way.
                Some(error) if heard.epoch.is_none() => return Err(error),
                Some(error) => return Ok(Ending::Failed(error)),
                None => {}
            }
            if let Some(serving) = serving.take_if(|_| heard.epoch.is_some()) {
                self.clean_stop.clear();
                self.node.is_serving.store(true, Ordering::Release);
                serving();
            }
            if self.signals.wants_counters()? {
                self.tell_all(Shard::log_counters);
            }
            self.node.vitals.measure(self.node.folder.path());
            self.reloader.poll(self.signals.wants_reload()?);
            if self.signals.wants_stop() {
                return self.stop(heard).context("the stop was not clean");
            }
            self.bus.wait(Some(self.signals.stop()), TICK);
        }
    }

    fn stop(mut self, mut heard: Heard) -> Result<Ending> {
        tracing::info!("stopping");
        self.node.vitals.note_stop();
        let (began, shards) = (Instant::now(), self.node.places.shards);
        // A node that is not registered leads nothing.
        if heard.epoch.is_some() {
            let (to, message) = self.node.places.to_consensus(ToConsensus::HandOver);
            self.bus.send(to, message);
            if !self.until(&mut heard, began + HANDED_OVER_BY, |h| h.has_handed_over)? {
                tracing::warn!("the node stops without having handed its leaderships over");
            }
        }
        self.tell_all(Shard::stop);
        if !self.until(&mut heard, began + SETTLED_BY, |h| h.stopped == shards)? {
            tracing::warn!("some writes are only in the journals, and the next start replays them");
        } else if let Some(epoch) = heard.epoch {
            self.clean_stop.write(epoch);
        }
        heard.counted = 0;
        self.tell_all(Shard::log_counters);
        self.until(&mut heard, began + COUNTED_BY, |h| h.counted >= shards)?;
        tracing::info!("stopped");
        Ok(Ending::Stopped)
    }

    fn tell_all(&mut self, work: fn(&Shard)) {
        for to in 0..self.node.places.shards {
            self.bus.send(to, Message::run(move |shard| work(shard)));
        }
    }

    /// Says whether `holds` came true in time.
    fn until(
        &mut self,
        heard: &mut Heard,
        deadline: Instant,
        holds: impl Fn(&Heard) -> bool,
    ) -> Result<bool> {
        while !holds(heard) && Instant::now() < deadline {
            self.bus.wait(None, TICK);
            self.listen(heard)?;
            heard.failure.take().map_or(Ok(()), Err)?;
        }
        Ok(holds(heard))
    }

    /// An error is one that a restart would not mend.
    fn listen(&mut self, heard: &mut Heard) -> Result<()> {
        self.stillborn.try_recv().map_or(Ok(()), Err)?;
        let mut messages = Vec::new();
        self.bus.receive(&mut messages);
        for message in messages {
            let Message::Main(message) = message else {
                unreachable!("not for the main thread");
            };
            match *message {
                ToMain::Registered(epoch) => heard.epoch = Some(epoch),
                ToMain::HandedOver => heard.has_handed_over = true,
                ToMain::Stopped => heard.stopped += 1,
                ToMain::Counted => heard.counted += 1,
                ToMain::Failed(error) => _ = heard.failure.get_or_insert(error),
                ToMain::Refused(error) => return Err(error),
            }
        }
        if let Err(error) = self.space.check() {
            heard.failure.get_or_insert(error.into());
        }
        Ok(())
    }
}
