//! Reports as one web page, which loads nothing and runs no script.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{Comparison, Report, plot};

pub struct Page {
    path: PathBuf,
    file: File,
}

impl Page {
    /// What the file holds stays until there is a page to replace it.
    pub fn open(path: &Path) -> Result<Self> {
        let file = (File::options().write(true).create(true).truncate(false)).open(path);
        Ok(Self {
            file: file.with_context(|| format!("cannot write {path:?}"))?,
            path: path.to_owned(),
        })
    }

    pub fn write(mut self, reports: &[Report]) -> Result<()> {
        let page = render(reports)?.into_string();
        // A pipe has no length to set.
        let _ = self.file.set_len(0);
        (self.file.write_all(page.as_bytes()))
            .with_context(|| format!("cannot write {:?}", self.path))
    }
}

fn render(reports: &[Report]) -> Result<Markup> {
    let comparisons = Comparison::by_workload(reports);
    Ok(html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Load report" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { "Load report" }
                @if comparisons.len() > 1 {
                    nav {
                        @for (place, comparison) in comparisons.iter().enumerate() {
                            a href={ "#w" (place) } { (comparison.workload) } " "
                        }
                    }
                }
                @for (place, comparison) in comparisons.iter().enumerate() {
                    h2 id={ "w" (place) } { (comparison.workload) }
                    (section(comparison)?)
                }
            }
        }
    })
}

fn section(comparison: &Comparison) -> Result<Markup> {
    let shape = |run: &Report| run.shape().join("; ");
    let first_shape = shape(comparison.runs[0]);
    Ok(html! {
        p { (first_shape) }
        div.results {
            table {
                thead { tr { td {} @for run in &comparison.runs { th scope="col" { (run.title()) } } } }
                tbody {
                    @for row in comparison.rows() {
                        tr { th scope="row" { (row.measure) } @for cell in &row.cells { td { (cell) } } }
                    }
                }
            }
            div.plots {
                // The plotting library escapes the labels.
                @for plot in plot::all(comparison)? {
                    figure role="img" aria-label=(plot.title) { (PreEscaped(plot.svg)) }
                }
            }
        }
        ul {
            @for run in comparison.runs.iter().filter(|run| shape(run) != first_shape) {
                li { (run.title()) " had another load: " (shape(run)) }
            }
            @for note in comparison.notes() { li { (note) } }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::tests::{report, six_megabytes_in_two_seconds};

    #[test]
    fn a_page_sets_runs_side_by_side_and_keeps_their_text_as_text() {
        let markup = "<script>\"&\u{1b}</script>";
        let runs = ["plain", markup].map(|label| {
            let mut run = report(0.5, six_megabytes_in_two_seconds);
            run.label = Some(label.to_owned());
            run.workload.name = markup.to_owned();
            run.failure = Some(markup.to_owned());
            run
        });
        let page = render(&runs).unwrap().into_string();
        assert!(page.contains("<td>3.00</td><td>3.00</td>"), "{page}");
        assert_eq!(page.matches("<svg").count(), 2);
        assert!(!page.contains("<script") && !page.contains("src="));
        let table = Comparison::by_workload(&runs)[0].to_string();
        assert!(!table.contains('\u{1b}'), "{table}");
    }
}
