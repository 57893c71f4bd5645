//! The controller's decisions: a command and an image give records and an outcome.
//!
//! Nothing here does I/O, reads a clock or knows of Raft, and the only randomness is the caller's
//! generator. Commands may come from other nodes, so nothing in them is taken on trust.
//!
//! Each subject has a file that adds its commands to [`Draft`]. Every change to a partition goes
//! through `edit`, which alone keeps the rules for leaders, in-sync sets and epochs.

mod access;
mod brokers;
mod draft;
mod edit;
mod election;
mod isr;
mod moves;
mod placement;
mod refound;
mod settings;
#[cfg(test)]
mod tests;
mod topics;
mod upkeep;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use fastrand::Rng;
use uuid::Uuid;

pub use refound::Holding;
pub(super) use refound::refound;
pub use topics::check_new_name;
pub(super) use upkeep::IdleUpkeep;

use super::command::{Command, Outcome, Refusal};
use crate::metadata::{Image, Record};
use draft::Draft;

/// As in Kafka. A restart wastes the rest of a block, and 63 bits have blocks to spare.
const PRODUCER_ID_BLOCK: i64 = 1000;

/// What a command comes to. The outcome may be told once the records are committed.
pub struct Decision {
    pub records: Vec<Record>,
    pub outcome: Outcome,
    /// The image with the records applied.
    pub image: Image,
}

/// Decides one command against `image`.
pub fn decide(command: Command, image: &Image, rng: &mut Rng) -> Decision {
    let is_trial = match command {
        Command::CreateTopics { validate_only, .. }
        | Command::CreatePartitions { validate_only, .. }
        | Command::AlterSettings { validate_only, .. }
        | Command::AlterQuotas { validate_only, .. }
        | Command::AlterSettingsIf { validate_only, .. } => validate_only,
        _ => false,
    };
    let mut draft = Draft::new(image);
    match run(command, &mut draft, rng) {
        Ok(outcome) if is_trial => Draft::new(image).finish(outcome),
        Ok(outcome) => draft.finish(outcome),
        Err(refusal) => Draft::new(image).finish(Outcome::Refused(refusal)),
    }
}

fn run(command: Command, draft: &mut Draft, rng: &mut Rng) -> Result<Outcome, Refusal> {
    match command {
        Command::CreateTopics {
            topics,
            validate_only,
        } => return draft.create_topics(topics, validate_only, rng),
        Command::DeleteTopics(topics) => return Ok(draft.delete_topics(&topics)),
        Command::CreatePartitions { topics, .. } => return draft.create_partitions(&topics, rng),
        Command::Reassign {
            moves,
            may_change_factor,
        } => return draft.reassign(&moves, may_change_factor),
        Command::Elect {
            unclean,
            partitions,
        } => return Ok(draft.elect(unclean, partitions)),
        Command::AlterSettings { changes, .. } => return Ok(draft.alter_settings(changes)),
        Command::AlterSettingsIf { alterations, .. } => {
            return draft.alter_settings_if(alterations);
        }
        Command::CreateAcls(acls) => return draft.create_acls(acls),
        Command::DeleteAcls(filters) => return draft.delete_acls(&filters),
        Command::AlterUsers {
            changes,
            decoy_key,
            only_if_first,
        } => return draft.alter_users(changes, decoy_key, only_if_first),
        Command::AlterQuotas { changes, .. } => return draft.alter_quotas(changes),
        Command::SetEndpoints { node, endpoints } => draft.set_endpoints(node, endpoints)?,
        Command::AllocateProducerIds => {
            let start = draft.image.next_producer_id();
            let end = start + PRODUCER_ID_BLOCK;
            draft.push(Record::AllocateProducerIds { end });
            return Ok(Outcome::ProducerIds(start..end));
        }
        Command::AddVoter(_) | Command::RemoveVoter(_) | Command::DescribeQuorum => {
            return Err(Refusal::Invalid(
                "The quorum's members are not part of the metadata.".into(),
            ));
        }
        Command::Register {
            profile,
            clean_epoch,
        } => draft.register(profile, clean_epoch)?,
        Command::SetLiveness {
            node,
            node_epoch,
            liveness,
        } => draft.set_liveness(node, node_epoch, liveness)?,
        Command::Unregister(node) => draft.unregister(node)?,
        Command::AlterIsr {
            node,
            node_epoch,
            changes,
        } => draft.alter_isr(node, node_epoch, &changes)?,
        Command::ReportLogs {
            node,
            node_epoch,
            logs,
        } => draft.report_logs(node, node_epoch, &logs)?,
        Command::ForgetTopics { node, topics } => draft.forget_topics(node, topics),
        Command::Upkeep {
            policy,
            steady,
            voters,
        } => draft.upkeep(policy, &steady, voters),
    }
    Ok(Outcome::Done)
}

/// The first record of a new cluster.
pub(super) fn found_cluster(rng: &mut Rng) -> Record {
    Record::FoundCluster {
        cluster_id: URL_SAFE_NO_PAD.encode(random_id(rng)).into(),
    }
}

/// A random UUID. Kafka's tools print ids in base64 and would take a leading '-' for a flag, so
/// the top bit is cleared, which leaves the first character a letter.
fn random_id(rng: &mut Rng) -> Uuid {
    uuid::Builder::from_random_bytes((rng.u128(..) >> 1).to_be_bytes()).into_uuid()
}
