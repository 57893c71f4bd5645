//! Runs of one workload, side by side: the rows that the terminal and the web page both show.

use std::fmt::{self, Display, Formatter};

use super::{Percentiles, Report, printable};

pub struct Comparison<'a> {
    pub workload: &'a str,
    pub runs: Vec<&'a Report>,
    /// Of the runs of every workload, so that one label has one colour throughout.
    pub titles: Vec<&'a str>,
}

/// A measure, and its figure in each run that has one.
pub struct Row {
    pub measure: String,
    pub cells: Vec<String>,
}

impl<'a> Comparison<'a> {
    /// In the order in which each workload first appears.
    pub fn by_workload(reports: &'a [Report]) -> Vec<Self> {
        let (mut all, mut titles) = (Vec::<Self>::new(), Vec::new());
        for title in reports.iter().map(Report::title) {
            if !titles.contains(&title) {
                titles.push(title);
            }
        }
        for report in reports {
            let workload = &report.workload.name;
            match all.iter_mut().find(|it| it.workload == workload) {
                Some(comparison) => comparison.runs.push(report),
                None => all.push(Self {
                    workload,
                    runs: vec![report],
                    titles: titles.clone(),
                }),
            }
        }
        all
    }

    pub fn rows(&self) -> Vec<Row> {
        let mut rows = Vec::new();
        let mut add = |measure: &str, cell: &dyn Fn(&Report) -> Option<String>| {
            let cells = Vec::from_iter(self.runs.iter().map(|run| cell(run).unwrap_or_default()));
            if cells.iter().any(|cell| !cell.is_empty()) {
                let measure = measure.to_owned();
                rows.push(Row { measure, cells });
            }
        };
        add("held, requests/s", &|run| {
            Some(number(run.search.as_ref()?.requests_per_second?.into()))
        });
        for (index, (name, _)) in self.runs[0].flows().into_iter().enumerate() {
            add(&format!("{name}, records/s"), &|run| {
                Some(number(run.flows()[index].1?.records_per_second))
            });
            add(&format!("{name}, MB/s"), &|run| {
                Some(number(run.flows()[index].1?.megabytes_per_second))
            });
        }
        for (index, (name, _)) in self.runs[0].latencies().into_iter().enumerate() {
            // How late the generator sent says little of the broker.
            for (place, rank) in Percentiles::RANKS
                .iter()
                .enumerate()
                .filter(|_| name != "sent")
            {
                add(&format!("{name}, {rank} ms"), &|run| {
                    let latencies = Percentiles::of(run.latencies()[index].1?)?;
                    Some(number(latencies.all()[place]))
                });
            }
        }
        add("backlog drained, s", &|run| run.backlog_seconds.map(number));
        add("outage, s", &|run| Some(number(run.outage()?.seconds)));
        let count = |count: u64| (count > 0).then(|| count.to_string());
        add("batches sent again", &|run| count(run.retries.batches));
        add("failed requests", &|run| count(run.failed_requests));
        add("generator, % busy", &|run| {
            Some(format!("{:.0}", 100.0 * run.cpu.busiest_thread_load))
        });
        rows
    }

    /// What a reader should know of each run, after its label.
    pub fn notes(&self) -> Vec<String> {
        let notes = self.runs.iter().flat_map(|run| {
            let shape = Some(run.shape()).filter(|shape| *shape != self.runs[0].shape());
            let other_load = shape.map(|shape| format!("had another load: {}", shape.join("; ")));
            let failure = run.failure.iter().map(|it| format!("FAILED: {it}"));
            let errors = (run.errors.iter().chain(&run.retries.errors))
                .map(|(name, count)| format!("{name}: {count}"));
            let verdict = (run.verification.iter())
                .map(|it| format!("verified {} records: {}", it.checked, it.summary()));
            let notes = failure
                .chain(run.warnings.clone())
                .chain(other_load)
                .chain(errors)
                .chain(verdict);
            notes.map(|note| format!("{}: {note}", run.title()))
        });
        notes.collect()
    }
}

impl Display for Comparison<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let heading = Row {
            measure: printable(self.workload),
            cells: self.runs.iter().map(|run| printable(run.title())).collect(),
        };
        let widths = Vec::from_iter(heading.cells.iter().map(|it| it.chars().count().max(10)));
        for row in [heading].into_iter().chain(self.rows()) {
            write!(f, "{:<24}", row.measure)?;
            for (cell, width) in row.cells.iter().zip(&widths) {
                write!(f, "  {cell:>width$}")?;
            }
            writeln!(f)?;
        }
        (self.notes().iter()).try_for_each(|note| writeln!(f, "{}", printable(note)))
    }
}

/// Three digits, or all that come before the point, in groups of three.
pub fn number(value: f64) -> String {
    if value >= 999.5 {
        return indicatif::HumanCount(value.round() as u64).to_string();
    }
    let decimals = [100.0, 10.0, 1.0].iter().filter(|&&it| value < it).count();
    format!("{value:.*}", if value == 0.0 { 0 } else { decimals })
}
