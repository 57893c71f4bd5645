//! Tells an old copy of a data folder from the folder itself.
//!
//! A run is stored before it asks to be registered. So if the cluster has registered a run of this
//! disk that the folder has never heard of, then another folder with the same ids went on after this
//! one was copied from it, and what that one voted for and acknowledged is missing here.

use serde::{Deserialize, Serialize};

use crate::metadata::Broker;

/// Beyond this many starts in a row that never register, the oldest are forgotten.
const MAX_UNREGISTERED_RUNS: usize = 256;

/// The runs that a folder has had, from the last that saw its own registration.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Runs {
    /// The broker epoch of that one.
    epoch: i64,
    /// The incarnations of those after it. One of them may have been registered without learning of it.
    later: Vec<u64>,
}

impl Runs {
    pub fn registered_in(epoch: i64) -> Self {
        Self {
            epoch,
            later: Vec::new(),
        }
    }

    pub fn note_start(&mut self, incarnation: u64) {
        if self.later.len() >= MAX_UNREGISTERED_RUNS {
            self.later.remove(0);
        }
        self.later.push(incarnation);
    }

    /// Whether a registration of this disk was made by some other folder.
    pub fn have_missed(&self, registration: &Broker) -> bool {
        registration.epoch > self.epoch && !self.later.contains(&registration.profile.incarnation)
    }
}
