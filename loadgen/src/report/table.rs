//! A report as text for a terminal.

use std::fmt::{self, Display, Formatter};

use super::{Percentiles, Report};

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write_heading(f)?;
        self.write_rates(f)?;
        self.write_latencies(f)?;
        write!(f, "\n{}", self.cpu)?;
        self.write_retries(f)?;
        for (name, partitions) in &self.errors {
            writeln!(f, "error      {name}: {partitions}")?;
        }
        Ok(())
    }
}

impl Report {
    fn write_heading(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let workload = &self.workload;
        let pace = match workload.requests_per_second {
            Some(rate) => format!("{rate} requests/s"),
            None => "flat out".to_owned(),
        };
        writeln!(
            f,
            "{} on topic {}: {} partitions, {} connections, {pace}",
            format!("{:?}", workload.name).to_lowercase(),
            self.topic,
            workload.partitions,
            workload.connections,
        )?;
        if self.produce.is_some() {
            writeln!(
                f,
                "batches a request: {}, records a batch: {}, bytes a record: {}",
                workload.batches_per_request, workload.records_per_batch, workload.record_bytes
            )?;
        }
        Ok(())
    }

    fn write_rates(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let flows = [("produce", &self.produce), ("fetch", &self.fetch)];
        let rows = flows.into_iter().filter_map(|(label, flow)| {
            let flow = flow.as_ref()?;
            let cells = [
                format!("{:.2}", flow.seconds),
                flow.records.to_string(),
                format!("{:.0}", flow.requests_per_second),
                format!("{:.0}", flow.records_per_second),
                format!("{:.1}", flow.megabytes_per_second),
            ];
            Some((label, cells))
        });
        write_table(
            f,
            "rate",
            ["seconds", "records", "requests/s", "records/s", "MB/s"],
            rows,
        )
    }

    fn write_latencies(&self, f: &mut Formatter<'_>) -> fmt::Result {
        // Beside producers, a fetch takes as long as it waits for them, which says nothing.
        let fetch = self.fetch.as_ref().filter(|_| self.produce.is_none());
        let latencies = [
            (
                "acknowledged",
                self.produce.as_ref().map(|flow| &flow.latency_ms),
            ),
            ("end to end", self.end_to_end_ms.as_ref()),
            ("sent", self.send_lag_ms.as_ref()),
            ("fetched", fetch.map(|flow| &flow.latency_ms)),
        ];
        let rows = latencies.into_iter().filter_map(|(label, percentiles)| {
            let &Percentiles {
                p50,
                p90,
                p99,
                p99_9,
                p99_99,
                max,
            } = percentiles?;
            Some((
                label,
                [p50, p90, p99, p99_9, p99_99, max].map(|ms| format!("{ms:.3}")),
            ))
        });
        write_table(
            f,
            "latency, ms",
            ["p50", "p90", "p99", "p99.9", "p99.99", "max"],
            rows,
        )
    }

    fn write_retries(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (batches, broken) = (self.retries.batches, self.retries.broken_connections);
        if batches + broken > 0 {
            writeln!(f, "retried    batches: {batches}, connections: {broken}")?;
        }
        for (name, partitions) in &self.retries.errors {
            writeln!(f, "retried    {name}: {partitions}")?;
        }
        if let Some(outage) = self.longest_outage.as_ref().filter(|_| batches > 0) {
            let (seconds, began) = (outage.seconds, outage.began_at);
            writeln!(f, "outage     {seconds:.3} s, from Unix time {began:.3}")?;
        }
        Ok(())
    }
}

/// Writes nothing if there are no rows.
fn write_table<const N: usize>(
    f: &mut Formatter<'_>,
    title: &'static str,
    headings: [&str; N],
    rows: impl Iterator<Item = (&'static str, [String; N])>,
) -> fmt::Result {
    let mut rows = rows.peekable();
    if rows.peek().is_none() {
        return Ok(());
    }
    writeln!(f)?;
    for (label, cells) in [(title, headings.map(str::to_owned))]
        .into_iter()
        .chain(rows)
    {
        write!(f, "{label:<12}")?;
        for cell in cells {
            write!(f, " {cell:>10}")?;
        }
        writeln!(f)?;
    }
    Ok(())
}
