//! The data folder's `metadata/`: opens the controller on it, and has it vouch for the identity file.

use std::path::Path;

use anyhow::Result;
use dhara_replication::controller::{Bootstrap, Controller, Policy, Premises, Store};
use dhara_replication::metadata::Profile;
use dhara_replication::release::Release;
use dhara_storage::DataFolder;

use crate::clock;
use crate::config::Config;

pub(crate) const METADATA_FOLDER: &str = "metadata";

/// The identity file has no checksum, but each frame of the metadata repeats it under one.
pub(super) fn mend_identity(root: &Path) -> Result<()> {
    // Whatever keeps the metadata from being read is reported when the controller opens it.
    if let Some((node, disk_id)) = Controller::owner_in(&root.join(METADATA_FOLDER))
        && DataFolder::mend_identity(root, node, disk_id)?
    {
        tracing::warn!("the identity file in {root:?} was damaged, and is mended. Check the disk");
    }
    Ok(())
}

pub(super) fn open_controller(
    config: &Config,
    folder: &DataFolder,
    profile: Profile,
    clean_epoch: Option<i64>,
) -> Result<(Controller, Store)> {
    let (peering, settings) = (config.peering.as_ref(), &config.settings);
    let bootstrap = Bootstrap {
        profile,
        voters: peering.map_or(Vec::new(), |peering| peering.voters.clone()),
        clean_epoch,
        policy: Policy {
            return_leaders: settings.auto_leader_rebalance,
            balance_replicas: settings.auto_replica_balance,
        },
        session_timeout_ms: settings.broker_session_timeout_ms,
        release: Release::THIS,
    };
    let premises = Premises {
        has_partitions: !folder.partitions()?.is_empty(),
        wall_ms: clock::wall_ms(),
    };
    let dir = folder.path().join(METADATA_FOLDER);
    Ok(Controller::open(&dir, bootstrap, premises)?)
}
