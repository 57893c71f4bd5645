//! `dhara recover`: brings a stopped node's folder back into use after a disaster.

mod report;
mod salvage;
mod survey;

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use uuid::Uuid;

use self::report::Report;
use self::survey::Survey;
use super::output::Output;
use super::terminal::Consent;
use crate::clock;

pub(super) const NOTES: &str = "\
These work on the data folder of a stopped node. None of them deletes a sound record, the
metadata that they replace is kept beside the new, and one that was interrupted can be run again.

When half of the voters or more have lost their metadata for good:
  1. Stop every node, and run `dhara recover inspect` on each folder that is left.
  2. Run `dhara recover refound` on the one with the greatest term, and then the greatest index.
  3. Run `dhara recover rejoin` on each of the others.
  4. Start them all with their usual options, and with empty folders for those that are lost.

Examples:
  dhara recover refound /var/lib/dhara --dry-run
  cp -a /backup/dhara /var/lib/ && dhara recover restore /var/lib/dhara";

#[derive(Debug, Subcommand)]
pub(super) enum Action {
    /// Show how recent a folder's metadata is, and what the folder holds
    #[command(after_help = NOTES)]
    Inspect(Target),
    /// Make this node the only voter, when the quorum is lost or a lone node's metadata is damaged
    #[command(after_help = NOTES)]
    Refound(Change),
    /// Let a node join its refounded cluster with the records that it has
    #[command(after_help = NOTES)]
    Rejoin(Change),
    /// Make a copy of a stopped node's folder, or one with damaged journals, safe to start on
    #[command(after_help = NOTES)]
    Restore(Change),
}

#[derive(Debug, Args)]
pub(super) struct Target {
    /// The data folder
    #[arg(default_value = "dhara-data")]
    path: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Args)]
pub(super) struct Change {
    #[command(flatten)]
    target: Target,
    /// Only say what would be done, and what may be lost
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Action {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Inspect(target) => target.print(&Report::of(&Survey::take(&target.path)?)),
            Self::Refound(change) => change.refound(),
            Self::Rejoin(change) => change.renounce(Report::rejoining),
            Self::Restore(change) => change.renounce(Report::restoring),
        }
    }
}

impl Target {
    fn print(&self, report: &Report) -> Result<()> {
        Output { is_json: self.json }.print(report)
    }
}

impl Change {
    fn refound(&self) -> Result<()> {
        let survey = Survey::take(&self.target.path)?;
        let (folder, rescue, holdings) = (&survey.folder, &survey.rescue, survey.holdings());
        ensure!(
            rescue.position().1 > 0 || !holdings.is_empty(),
            "{:?} has neither metadata nor records. Choose another node's folder",
            folder.path()
        );
        let (owner, seed) = (
            (folder.node, folder.disk_id),
            Uuid::new_v4().as_u64_pair().0,
        );
        let plan = rescue.plan(owner, &holdings, clock::wall_ms(), seed);
        let report = |survey: &Survey| Report::refounding(survey, plan.image());
        self.carry_out(survey, report, |survey| Ok(survey.rescue.refound(&plan)?))
    }

    /// Gives up the folder's ids, and with them whatever the cluster believes it to have promised.
    fn renounce(&self, report: fn(&Survey) -> Report) -> Result<()> {
        self.carry_out(Survey::take(&self.target.path)?, report, |survey| {
            // In this order, a start in between is refused. In the other, the node would join as
            // the disk that it was, and count as a complete replica.
            survey.folder.take_new_disk_id()?;
            Ok(survey.rescue.set_aside()?)
        })
    }

    /// Files that root makes would lock the broker's own user out.
    fn check_user(&self) -> Result<()> {
        let path = &self.target.path;
        let owner = path.join("identity").metadata()?.uid();
        ensure!(
            owner == 0 || !rustix::process::geteuid().is_root(),
            "{path:?} belongs to user {owner}. Run this as that user: sudo -u '#{owner}' dhara recover ..."
        );
        Ok(())
    }

    fn carry_out(
        &self,
        mut survey: Survey,
        describe: impl Fn(&Survey) -> Report,
        change: impl FnOnce(&mut Survey) -> Result<()>,
    ) -> Result<()> {
        let must_salvage = survey.log_damage.is_some();
        let passed_over = (must_salvage.then(|| salvage::rehearse(&survey))).transpose()?;
        let describe = |survey: &Survey| {
            let mut report = describe(survey);
            (passed_over.as_ref()).inspect(|damage| report.note_salvage(damage));
            report
        };
        let mut report = describe(&survey);
        if self.dry_run {
            return self.target.print(&report);
        }
        self.check_user()?;
        self.consent.ask(report.warning())?;
        change(&mut survey)?;
        if must_salvage {
            salvage::run(&survey)?;
            // Only now is it known where the logs end.
            survey.read_logs()?;
            report = describe(&survey);
        }
        report.changed = true;
        self.target.print(&report)
    }
}
