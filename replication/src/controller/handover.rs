//! How a node that is stopping gives up its partitions, and then the lead of the controller.

use super::{Controller, Output};

/// How long a stopping node tries to hand its work over.
pub(super) const HANDOVER_PATIENCE_MS: u64 = 3000;

#[derive(Clone, Copy)]
pub(super) enum Handover {
    NotAsked,
    Asked,
    Until { deadline_ms: u64 },
    Over,
}

impl Controller {
    /// Hands this node's partitions, and the lead of the controller, to others if it can.
    /// [`Output::HandedOver`] follows within about three seconds.
    pub fn stop(&mut self) {
        if let Handover::NotAsked = self.handover {
            self.handover = Handover::Asked;
        }
    }

    pub(super) fn hand_over(&mut self, now_ms: u64, out: &mut Vec<Output>) {
        let is_over = match self.handover {
            Handover::NotAsked | Handover::Over => return,
            Handover::Asked => {
                let deadline_ms = now_ms + HANDOVER_PATIENCE_MS;
                self.handover = Handover::Until { deadline_ms };
                let is_alone = self.consensus.state().roster.seats().len() <= 1;
                self.presence.is_stopping = !is_alone;
                self.is_beat_due = true;
                is_alone || self.published.is_none()
            }
            Handover::Until { deadline_ms } => now_ms >= deadline_ms || self.pass_the_lead(),
        };
        if is_over {
            self.handover = Handover::Over;
            out.push(Output::HandedOver);
        }
    }

    /// Once this node's partitions have gone, it passes on the lead. Returns whether all is done.
    fn pass_the_lead(&mut self) -> bool {
        let node = self.presence.me.node;
        if (self.published.as_ref()).is_some_and(|image| image.is_active(node)) {
            return false;
        }
        match self.desk() {
            (Some(leader), mut desk) => !leader.hand_over(&mut desk),
            // The successor may need this node's vote.
            (None, desk) => desk.consensus.leader().is_some() && !desk.consensus.is_leader(),
        }
    }
}
