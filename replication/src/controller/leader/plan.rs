//! What a command or a duty comes to, before it is proposed.

use fastrand::Rng;

use crate::controller::command::{Command, Outcome, Refusal};
use crate::controller::decide;
use crate::controller::roster::Roster;
use crate::controller::store::Claim;
use crate::metadata::{Image, Record};

pub(super) struct Plan {
    pub records: Vec<Record>,
    /// With the records applied.
    pub image: Option<Image>,
    pub roster: Option<Roster>,
    pub outcome: Outcome,
    pub claim: Claim,
}

impl Plan {
    pub fn decide(command: Command, image: &Image, rng: &mut Rng) -> Self {
        let claim = match command {
            Command::CreateTopics { .. }
            | Command::CreatePartitions { .. }
            | Command::Reassign { .. }
            | Command::CreateAcls(_)
            | Command::AlterUsers { .. }
            | Command::AlterQuotas { .. }
            | Command::AlterSettings { .. }
            | Command::AlterSettingsIf { .. } => Claim::Growth,
            _ => Claim::Upkeep,
        };
        let decision = decide::decide(command, image, rng);
        Self {
            records: decision.records,
            image: Some(decision.image),
            roster: None,
            outcome: decision.outcome,
            claim,
        }
    }

    pub fn of(outcome: Outcome) -> Self {
        Self {
            records: Vec::new(),
            image: None,
            roster: None,
            outcome,
            claim: Claim::Upkeep,
        }
    }

    pub fn refusing(refusal: Refusal) -> Self {
        Self::of(Outcome::Refused(refusal))
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.roster.is_none()
    }
}
