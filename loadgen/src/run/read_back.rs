//! The last step of a verifying run: reading all that it wrote, as the cluster now holds it.
//!
//! A consumer that followed the load cannot tell that a record was lost after it was read, nor that
//! a producer's first or last records are missing. This finds both.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use dhara_net::client::{Connection, LogEdge};

use super::{History, Run, Stage};
use crate::report::failure_of;
use crate::session::Readership;
use crate::verify::Promises;
use crate::workload::{Acks, Extent, Workload};

/// How long a partition's end must stand still before the records that are not there count as lost.
/// Followers and transaction markers may be a moment behind an acknowledgement.
const SETTLING: Duration = Duration::from_secs(1);

impl Run<'_> {
    /// Adds what it finds to `history`. An `Err` means that not everything could be read.
    pub(super) fn read_back(
        &self,
        workload: &Workload,
        from: &[i64],
        reads_committed: bool,
        history: &mut History,
    ) -> Result<()> {
        let readership = Arc::new(Readership::new(from, from, Some(self.id), false));
        let promises = &history.promises;
        let outcome = self.read_all(workload, &readership, reads_committed, promises);
        // What could not be reached is not known to be lost.
        let findings = match outcome {
            Ok(()) => readership.findings(promises),
            Err(_) => readership.findings(&Promises::default()),
        };
        history.findings.confirm(&findings);
        outcome
    }

    fn read_all(
        &self,
        workload: &Workload,
        readership: &Arc<Readership>,
        reads_committed: bool,
        promises: &Promises,
    ) -> Result<()> {
        let may_lag = reads_committed || workload.acks != Acks::All;
        let deadline = self.clock.now() + self.target.timeout;
        let mut last_ends = Vec::new();
        loop {
            self.stops.check()?;
            let (topic, ends) = match reads_committed {
                true => self.target.ask_leaders(Connection::last_stable_offsets)?,
                false => self.edges(LogEdge::End)?,
            };
            if ends == last_ends {
                return Ok(());
            }
            let cast = self.readers(workload, &topic, readership, &ends, reads_committed)?;
            let stage = Stage::Aside("reading back");
            let (outcome, _) = self.work(cast, workload, Extent::default(), stage)?;
            if let Some(failure) = failure_of(&outcome.tally, outcome.result) {
                bail!(failure);
            }
            if readership.findings(promises).lost == 0 || !may_lag || self.clock.now() > deadline {
                return Ok(());
            }
            last_ends = ends;
            thread::sleep(SETTLING);
        }
    }
}
