//! What a stopped node's folder holds, read as far as its damage allows.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail};
use dhara_replication::controller::{Holding, Rescue};
use dhara_replication::replica::ReplicaState;
use dhara_storage::{DataFolder, LogKey, Snapshot, Topic};
use futures_lite::future::block_on;

use crate::clock;
use crate::serve::METADATA_FOLDER;

pub(super) struct Survey {
    /// It keeps brokers out.
    pub folder: DataFolder,
    pub rescue: Rescue,
    pub logs: BTreeMap<LogKey, Log>,
    /// Why it is not known where the logs end.
    pub log_damage: Option<String>,
}

#[derive(Default)]
pub(super) struct Log {
    /// As the name of its folder has it.
    pub topic_name: Option<String>,
    pub end: Option<i64>,
}

impl Survey {
    pub fn take(path: &Path) -> Result<Self> {
        (path.metadata()).with_context(|| format!("cannot read {path:?}"))?;
        let folder = match DataFolder::open_stopped(path) {
            Err(dhara_storage::Error::InUse { .. }) => {
                bail!("a broker is running on {path:?}. Stop it first")
            }
            Err(error) if error.is_not_found() => {
                bail!(
                    "{path:?} is no data folder: it has no identity file. If that is lost, start the \
                     node once with its usual options, which writes another, and then run this again"
                )
            }
            Err(dhara_storage::Error::Damaged { path, .. }) => bail!(
                "{path:?} is damaged. Start the node once with its usual options, which mends it. If \
                 that does not, remove the file and start the node once more. Then run this again"
            ),
            opened => opened?,
        };
        let mut survey = Self {
            rescue: Rescue::read(&path.join(METADATA_FOLDER))?,
            folder,
            logs: BTreeMap::new(),
            log_damage: None,
        };
        survey.read_logs()?;
        Ok(survey)
    }

    pub fn read_logs(&mut self) -> Result<()> {
        let (path, mut logs) = (self.folder.path(), BTreeMap::<LogKey, Log>::new());
        for (key, topic_name) in self.folder.partitions()? {
            logs.entry(key).or_default().topic_name = topic_name;
        }

        // After a crash, a log may be only in the journals.
        let topic = |_| Topic::Unknown;
        let snapshot = Snapshot::take::<ReplicaState>(path, &topic, clock::wall_ms());
        self.log_damage = match block_on(snapshot) {
            Ok(snapshot) => {
                for log in &snapshot.logs {
                    logs.entry(log.key).or_default().end = Some(log.offsets.end);
                }
                None
            }
            Err(error @ dhara_storage::Error::NewerFormat { .. }) => bail!(error),
            Err(error) => Some(error.without_advice()),
        };
        logs.retain(|key, log| log.end != Some(0) && !self.rescue.image().is_deleted(key.topic));
        self.logs = logs;
        Ok(())
    }

    pub fn holdings(&self) -> Vec<Holding> {
        let holdings = self.logs.iter().map(|(&key, log)| Holding {
            key,
            topic_name: log.topic_name.clone(),
        });
        holdings.collect()
    }
}
