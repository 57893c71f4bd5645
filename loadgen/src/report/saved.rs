//! Reading the reports that earlier runs printed.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use dhara_tuning::settings_file::read_text;
use serde::Deserialize;

use super::{FORMAT, Report};

/// Each takes up to 1.5 MB of memory.
pub const MAX_FILES: usize = 500;

#[derive(Deserialize)]
struct Heading {
    format: Option<u32>,
}

pub fn read(path: &Path) -> Result<Report> {
    parse(&read_text(path)?)
}

fn parse(text: &str) -> Result<Report> {
    const WANTED: &str = "it is not what `dhara-loadgen run --json` prints";
    match serde_json::from_str::<Heading>(text)
        .context(WANTED)?
        .format
    {
        Some(FORMAT) => {}
        Some(format) => bail!("it has format {format}, and this version reads {FORMAT}: upgrade"),
        None => bail!("{WANTED}, or it is from a version that kept no histograms"),
    }
    let report: Report = serde_json::from_str(text).context(WANTED)?;
    let flows = [&report.tally.produced, &report.tally.fetched];
    ensure!(
        flows.iter().all(|flow| flow.timeline.is_sound()),
        "a timeline is damaged"
    );
    Ok(report)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::tests::{report, six_megabytes_in_two_seconds};

    #[test]
    fn a_report_is_read_back_as_it_was_or_refused_with_the_cause() {
        let text = serde_json::to_string(&report(0.5, six_megabytes_in_two_seconds)).unwrap();
        let again = serde_json::to_string(&parse(&text).unwrap()).unwrap();
        assert_eq!(again, text);
        for (damaged, words) in [
            (text.replace("\"format\":1", "\"format\":2"), "upgrade"),
            (text.replace("\"format\":1,", ""), "no histograms"),
            (text.replace("\"step_ms\":100", "\"step_ms\":0"), "timeline"),
            (
                text.replace("\"latency\":\"", "\"latency\":\"X"),
                "histogram is damaged",
            ),
            (text[..100].to_owned(), "run --json"),
        ] {
            let error = format!("{:#}", parse(&damaged).unwrap_err());
            assert!(error.contains(words), "{error}");
        }
    }
}
