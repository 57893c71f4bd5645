//! Brings to rest a folder whose journals or active segments keep it from starting.

use anyhow::{Context, Result};
use dhara_replication::replica::Salvaged;
use dhara_storage::disk::{Ring, UringDisk};
use dhara_storage::{BLOCK, Plan, Topic};
use uuid::Uuid;

use super::survey::Survey;
use crate::{clock, executor};

/// The least that a journal may have. The next start sizes its own.
const JOURNAL_BYTES: u64 = 64 * BLOCK as u64;
const MEMORY_BYTES: usize = 64 << 20;

/// Returns the damage that was passed over. A log may then end before what it had acknowledged, so
/// the folder must already have stopped counting as a complete replica.
pub(super) fn run(survey: &Survey) -> Result<Vec<String>> {
    let (folder, image) = (&survey.folder, survey.rescue.image());
    let topic = |id: Uuid| match image.topic_by_id(id) {
        Some(topic) => Topic::Named(topic.name.to_string()),
        None => Topic::Unknown,
    };
    let plan = Plan {
        root: folder.path().to_owned(),
        shards: 1,
        journal_bytes: JOURNAL_BYTES,
        memory_bytes: MEMORY_BYTES,
        concurrency: 1,
        owner: &|_| 0,
        topic: &topic,
        seed: Uuid::new_v4().as_u64_pair().0,
        now_ms: clock::wall_ms(),
    };
    executor::prepare();
    let salvaged = executor::run(async {
        let ring = Ring::start(folder.ring_guard()).context("cannot make an io_uring")?;
        let disk = UringDisk::new(ring, folder.direct).for_recovery();
        let (_, report) = dhara_storage::salvage::<_, Salvaged>(&disk, &plan).await?;
        Ok(report.salvaged)
    });
    salvaged.context(
        "the partitions cannot be salvaged, so this node needs a backup or an empty folder",
    )
}
