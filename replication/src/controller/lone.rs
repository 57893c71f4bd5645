//! A controller with no peers, driven on the caller's thread with a made-up clock. For tests.

use std::sync::Arc;

use super::{Bootstrap, Command, Controller, Error, Folder, Outcome, Output, Policy, Store};
use crate::metadata::{Image, Profile};
use crate::release::Release;

impl Bootstrap {
    /// A node of this release with no `--voters`, and with the default settings.
    pub fn alone(profile: Profile) -> Self {
        Self {
            profile,
            voters: Vec::new(),
            clean_epoch: None,
            policy: Policy {
                return_leaders: true,
                balance_replicas: true,
            },
            session_timeout_ms: 1500,
            release: Release::THIS,
        }
    }
}

/// A registered controller and its store.
pub struct LoneController {
    pub controller: Controller,
    store: Store,
    now_ms: u64,
}

impl LoneController {
    pub fn open_in(
        folder: Box<dyn Folder>,
        bootstrap: Bootstrap,
        seed: u64,
    ) -> Result<Self, Error> {
        Self::start(Controller::open_in(folder, bootstrap, seed)?)
    }

    /// Runs a controller that was just opened until it has registered, which takes no time.
    pub fn start((controller, store): (Controller, Store)) -> Result<Self, Error> {
        let mut lone = Self {
            controller,
            store,
            now_ms: 0,
        };
        lone.settle(&mut Vec::new())?;
        assert!(lone.controller.published.is_some(), "it is not alone");
        Ok(lone)
    }

    pub fn image(&self) -> Arc<Image> {
        self.controller.image()
    }

    /// Submits a command and waits for its outcome. Panics if the controller fails.
    pub fn run(&mut self, command: Command) -> Outcome {
        let mut out = Vec::new();
        self.controller.submit(0, command);
        let mut result = self.settle(&mut out);
        loop {
            result.expect("the controller works");
            if let Some(Output::Reply { outcome, .. }) = out.pop() {
                return outcome;
            }
            result = self.tick(&mut out);
        }
    }

    /// Moves the clock to the controller's next deadline, and settles.
    pub fn tick(&mut self, out: &mut Vec<Output>) -> Result<(), Error> {
        self.now_ms = self.controller.next_deadline_ms();
        self.settle(out)
    }

    /// Polls and runs jobs until there are none, and adds the other outputs to `out`.
    pub fn settle(&mut self, out: &mut Vec<Output>) -> Result<(), Error> {
        loop {
            self.controller.poll(self.now_ms, out)?;
            // A job is the last output of its poll.
            let Some(Output::Store(job)) = out.pop_if(|it| matches!(it, Output::Store(_))) else {
                return Ok(());
            };
            self.controller.handle_stored(self.store.run(job));
        }
    }
}
