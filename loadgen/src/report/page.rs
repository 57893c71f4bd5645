//! Reports as one web page, which loads nothing and runs no script.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{Comparison, Report, plot};
use crate::clock::Time;

pub struct Page(PathBuf);

impl Page {
    /// Makes sure that `path` can be written, and leaves it as it is.
    pub fn open(path: &Path) -> Result<Self> {
        let outcome = match File::create_new(path) {
            Ok(_) => fs::remove_file(path),
            Err(_) if path.exists() => File::options().write(true).open(path).map(drop),
            Err(error) => Err(error),
        };
        outcome.with_context(|| format!("cannot write {path:?}"))?;
        Ok(Self(path.to_owned()))
    }

    pub fn write(self, reports: &[Report]) -> Result<()> {
        let page = render(reports)?.into_string();
        fs::write(&self.0, page).with_context(|| format!("cannot write {:?}", self.0))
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
    let first = comparison.runs[0];
    let span = first.tally.produced.span.or(first.tally.fetched.span);
    let date = |(from, _): (Time, _)| UNIX_EPOCH + Duration::from_nanos(from.0);
    Ok(html! {
        p {
            (first.shape().join("; "))
            @if let Some(span) = span { "; " (humantime::format_rfc3339_seconds(date(span))) }
        }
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
