//! A report as text for a terminal.

use std::fmt::{self, Display, Formatter};

use super::{Percentiles, Report, printable};
use crate::workload::{Acks, Codec, Keys, Traffic};

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (name, topic) = (printable(&self.workload.name), printable(&self.topic));
        writeln!(f, "{name} on topic {topic}: {}", self.shape().join("\n"))?;
        self.write_rates(f)?;
        self.write_latencies(f)?;
        write!(f, "\n{}", self.cpu)?;
        self.write_outcomes(f)?;
        self.write_retries(f)?;
        for (name, partitions) in &self.errors {
            writeln!(f, "error      {}: {partitions}", printable(name))?;
        }
        Ok(())
    }
}

impl Report {
    /// The load, in a few lines.
    pub(super) fn shape(&self) -> Vec<String> {
        let it = &self.workload;
        let pace = match it.requests_per_second {
            Some(rate) => format!("{rate} requests/s"),
            None => "flat out".to_owned(),
        };
        let (partitions, connections) = (it.partitions, it.connections);
        let mut lines = vec![format!(
            "{partitions} partitions, {connections} connections, {pace}"
        )];
        if matches!(it.traffic, Traffic::Read | Traffic::FillAndRead) {
            return lines;
        }
        lines.push(match it.keys {
            Keys::None => format!(
                "batches a request: {}, records a batch: {}, bytes a record: {}",
                it.batches_per_request, it.records_per_batch, it.record_bytes
            ),
            keys => format!(
                "records a request: {}, bytes a record: {}, {} keys: {}",
                it.records_per_request(),
                it.record_bytes,
                format!("{keys:?}").to_lowercase(),
                it.key_count
            ),
        });
        let (zeroes, transaction) = (100.0 * it.compressibility, it.requests_per_transaction);
        let extras = [
            (it.acks != Acks::All, format!("acks: {}", it.acks as i16)),
            (!it.idempotence, "no idempotence".to_owned()),
            (
                transaction > 0,
                format!("requests a transaction: {transaction}"),
            ),
            (
                it.codec != Codec::None,
                format!("{:?}, {zeroes:.0}% compressible", it.codec).to_lowercase(),
            ),
            (it.groups > 0, format!("groups: {}", it.groups)),
            (it.consumers > 0, format!("consumers: {}", it.consumers)),
            (
                it.backlog_bytes > 0,
                format!("backlog: {} MB", it.backlog_bytes as f64 / 1e6),
            ),
            (self.hosts > 1, format!("hosts: {}", self.hosts)),
        ];
        let extras = Vec::from_iter(extras.into_iter().filter(|it| it.0).map(|it| it.1));
        lines.extend((!extras.is_empty()).then(|| extras.join(", ")));
        lines
    }

    fn write_rates(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let rows = self.flows().into_iter().filter_map(|(label, flow)| {
            let flow = flow?;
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
        let rows = self
            .latencies()
            .into_iter()
            .filter_map(|(label, latencies)| {
                let percentiles = Percentiles::of(latencies?)?;
                Some((label, percentiles.all().map(|ms| format!("{ms:.3}"))))
            });
        write_table(f, "latency, ms", Percentiles::RANKS, rows)
    }

    fn write_outcomes(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Some(transactions) = &self.transactions {
            writeln!(f, "committed  {} transactions", transactions.committed)?;
        }
        if let Some(seconds) = self.backlog_seconds {
            writeln!(f, "backlog    drained in {seconds:.2} s")?;
        }
        if let Some(search) = &self.search
            && let Some(rate) = search.requests_per_second
        {
            let (limit, most) = (search.max_p99_ms, search.flat_out_requests_per_second);
            writeln!(
                f,
                "search     {rate} requests/s hold a p99 of {limit} ms; flat out is {most}"
            )?;
        }
        if let Some(findings) = &self.verification {
            let (checked, summary) = (findings.checked, findings.summary());
            writeln!(f, "verified   {checked} records read: {summary}")?;
            for example in &findings.examples {
                writeln!(f, "           {}", printable(example))?;
            }
        }
        Ok(())
    }

    fn write_retries(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (batches, broken) = (self.retries.batches, self.retries.broken_connections);
        if batches + broken > 0 {
            writeln!(f, "retried    batches: {batches}, connections: {broken}")?;
        }
        for (name, partitions) in &self.retries.errors {
            writeln!(f, "retried    {}: {partitions}", printable(name))?;
        }
        if let Some(outage) = self.outage() {
            let (seconds, began) = (outage.seconds, outage.began_at);
            writeln!(f, "outage     {seconds:.3} s, from Unix time {began:.3}")?;
        }
        Ok(())
    }
}

impl Display for Percentiles {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { p50, p99, max, .. } = self;
        write!(f, "p50 {p50:.3} ms, p99 {p99:.3} ms, max {max:.3} ms")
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
