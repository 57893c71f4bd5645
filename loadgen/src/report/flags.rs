//! The flags that say where a report goes, and the two commands that start from saved ones.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::{Comparison, Page, Report, merge, plot, saved};

#[derive(Debug, Args)]
pub struct OutputArgs {
    /// Print JSON in place of the table. `report` and `merge` read it
    #[arg(long)]
    pub json: bool,
    /// Also write a web page with plots, which needs nothing beside it
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// What to call this run beside others, such as the broker's name
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
}

impl OutputArgs {
    /// Opens the page's file, so that a bad path shows before the run and not after.
    pub fn reserve_page(&self) -> Result<Option<Page>> {
        self.html.as_deref().map(Page::open).transpose()
    }

    pub fn label(&self, report: &mut Report) {
        report.label = self.label.clone().or(report.label.take());
    }
}

#[derive(Debug, Args)]
pub struct CompareArgs {
    /// What `run --json` or `merge --json` printed. Runs of one workload share their plots
    #[arg(value_name = "FILE", required = true, num_args = 1..=saved::MAX_FILES)]
    files: Vec<PathBuf>,
    /// Write a web page with plots, which needs nothing beside it
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write each plot to this folder too, as an SVG file
    #[arg(long, value_name = "DIR")]
    plots: Option<PathBuf>,
}

impl CompareArgs {
    /// Writes the files that were asked for, and returns the table.
    pub fn compare(&self) -> Result<String> {
        let mut reports = read_all(&self.files, self.html.as_deref())?;
        for (report, path) in reports.iter_mut().zip(&self.files) {
            let stem = path.file_stem().unwrap_or_default().to_string_lossy();
            report.label.get_or_insert_with(|| stem.into_owned());
        }
        if let Some(path) = &self.html {
            Page::open(path)?.write(&reports)?;
        }
        let comparisons = Comparison::by_workload(&reports);
        if let Some(folder) = &self.plots {
            plot::save_all(&comparisons, folder)?;
        }
        Ok(Vec::from_iter(comparisons.iter().map(Comparison::to_string)).join("\n"))
    }
}

#[derive(Debug, Args)]
pub struct MergeArgs {
    /// What `run --json` printed on each host
    #[arg(value_name = "FILE", required = true, num_args = 1..=saved::MAX_FILES)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    pub output: OutputArgs,
}

impl MergeArgs {
    pub fn merge(&self) -> Result<Report> {
        let mut merged = merge::merge(read_all(&self.files, self.output.html.as_deref())?)?;
        self.output.label(&mut merged);
        Ok(merged)
    }
}

fn read_all(files: &[PathBuf], page: Option<&Path>) -> Result<Vec<Report>> {
    let page = page.and_then(|page| page.canonicalize().ok());
    let read = |path: &PathBuf| {
        ensure!(
            page.is_none() || path.canonicalize().ok() != page,
            "--html would overwrite {path:?}: name another file"
        );
        saved::read(path).with_context(|| format!("cannot read {path:?}"))
    };
    files.iter().map(read).collect()
}
