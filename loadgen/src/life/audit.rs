//! Checking that a log is exactly a sealed history, compacted. Free of I/O.
//!
//! Each key has one latest record. So if offsets rise, each record is a latest one, and there are
//! as many as keys, then every key is there once.

use anyhow::{Result, ensure};
use dhara_storage::batch::{Record, batches};

use super::history::{History, SEAL_KEY};
use super::partition::{check_value, each_record};

pub struct Audit {
    history: History,
    /// Where the next fetch starts.
    pub position: i64,
    last_offset: i64,
    keys: u32,
}

impl Audit {
    pub fn new(history: History, start: i64) -> Self {
        Self {
            history,
            position: start,
            last_offset: -1,
            keys: 0,
        }
    }

    pub fn is_at_end(&self) -> bool {
        self.position > self.history.records.into()
    }

    pub fn handle_fetched(&mut self, fetched: &[u8]) -> Result<()> {
        let from = self.position;
        for (header, batch) in batches(fetched) {
            each_record(batch, |record| self.check(&record))?;
            self.position = header.next_offset();
        }
        ensure!(
            self.position > from,
            "a fetch at offset {from} got no further"
        );
        Ok(())
    }

    fn check(&mut self, record: &Record<'_>) -> Result<()> {
        let (offset, last) = (record.offset, self.last_offset);
        ensure!(offset > last, "offset {offset} follows offset {last}");
        self.last_offset = offset;
        check_value(record)?;
        let wrong_key =
            || format!("offset {offset} does not have the key that `fill` writes there");
        match u32::try_from(offset) {
            Ok(offset) if offset < self.history.records => {
                ensure!(record.key == Some(&self.history.key(offset)), wrong_key());
                ensure!(
                    self.history.is_latest(offset),
                    "offset {offset} is still there, though a later record has its key"
                );
                self.keys += 1;
            }
            _ => ensure!(record.key == Some(SEAL_KEY), wrong_key()),
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        let (found, keys) = (self.keys, self.history.keys());
        ensure!(found == keys, "only {found} of the {keys} keys are left");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use dhara_storage::batch::{Builder, Codec};

    use super::*;
    use crate::life::history::{seal, value};
    use crate::life::partition::tests::placed;

    fn history() -> History {
        History::new(40, 1)
    }

    fn forged(offset: u32, key_of: u32, value_of: u32) -> Vec<u8> {
        let mut builder = Builder::new(Codec::None);
        builder.push(
            0,
            Some(&history().key(key_of)),
            Some(&value(value_of.into())),
        );
        placed(&builder, offset.into())
    }

    /// Audits the compacted log, a batch to each fetch, after `change`.
    fn audit(change: impl FnOnce(&mut Vec<Vec<u8>>)) -> Result<()> {
        let latest = (0..40).filter(|&offset| history().is_latest(offset));
        let mut log = Vec::from_iter(latest.map(|offset| forged(offset, offset, offset)));
        log.push(placed(&seal(40, 0), 40));
        change(&mut log);
        let mut audit = Audit::new(history(), 0);
        for fetched in log {
            assert!(!audit.is_at_end());
            audit.handle_fetched(&fetched)?;
        }
        assert!(audit.is_at_end());
        audit.finish()
    }

    #[test]
    fn only_the_latest_record_of_every_key_passes() {
        audit(|_| ()).unwrap();
        let stale = (0..40).find(|&it| !history().is_latest(it)).unwrap();
        let other = (0..40).find(|&it| history().key(it) != history().key(39));
        for (outcome, expected) in [
            (audit(|log| drop(log.remove(3))), "only 19 of the 20 keys"),
            (
                audit(|log| log[0] = forged(stale, stale, stale)),
                "still there",
            ),
            (audit(|log| log.swap(3, 4)), "follows"),
            (audit(|log| log[4] = log[3].clone()), "follows"),
            (audit(|log| log[19] = forged(39, 39, 38)), "the value"),
            (
                audit(|log| log[19] = forged(39, other.unwrap(), 39)),
                "the key",
            ),
            (audit(|log| log[3].truncate(70)), "no further"),
        ] {
            let error = outcome.unwrap_err().to_string();
            assert!(error.contains(expected), "{expected}: {error}");
        }
    }
}
