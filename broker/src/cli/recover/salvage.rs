//! Brings to rest a folder whose journals or active segments keep it from starting.

use anyhow::{Context, Result, anyhow};
use dhara_replication::replica::Salvaged;
use dhara_storage::disk::{Ring, UringDisk};
use dhara_storage::{Error, Plan, Topic};
use futures_lite::future::block_on;
use uuid::Uuid;

use super::survey::Survey;
use crate::{clock, executor};

/// Returns the damage that [`run`] would pass over, and changes nothing.
pub(super) fn rehearse(survey: &Survey) -> Result<Vec<String>> {
    with_plan(survey, |plan| {
        block_on(dhara_storage::rehearse_salvage::<Salvaged>(plan)).map_err(explained)
    })
}

/// A log may then end before what it had acknowledged, so the folder must already have stopped counting
/// as a complete replica.
pub(super) fn run(survey: &Survey) -> Result<()> {
    let folder = &survey.folder;
    executor::prepare();
    with_plan(survey, |plan| {
        executor::run(async {
            let ring = Ring::start(folder.ring_guard()).context("cannot make an io_uring")?;
            let disk = UringDisk::new(ring, folder.direct).for_recovery();
            let salvaged = dhara_storage::salvage::<_, Salvaged>(&disk, plan).await;
            salvaged.map(drop).map_err(explained)
        })
    })
}

fn with_plan<T>(survey: &Survey, work: impl FnOnce(&Plan<'_>) -> T) -> T {
    let topic = |id: Uuid| match survey.rescue.image().topic_by_id(id) {
        Some(topic) => Topic::Named(topic.name.to_string()),
        None => Topic::Unknown,
    };
    let (seed, now_ms) = (Uuid::new_v4().as_u64_pair().0, clock::wall_ms());
    work(&Plan::offline(survey.folder.path(), &topic, seed, now_ms))
}

fn explained(error: Error) -> anyhow::Error {
    anyhow!(
        "the partitions cannot be salvaged, so this node needs a backup or an empty folder: {}",
        error.without_advice()
    )
}
