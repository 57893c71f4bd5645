//! Prometheus's text format. One metric at a time is held in the library's model of it.

use dhara_storage::Timings;
use prometheus::TextEncoder;
use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};

pub type Labels = Vec<(&'static str, String)>;

#[derive(Default)]
pub struct Exposition(pub String);

impl Exposition {
    /// A counter if its name ends in `_total`, and otherwise a gauge.
    pub fn series(&mut self, name: &str, help: &str, all: impl IntoIterator<Item = (Labels, f64)>) {
        let is_counter = name.ends_with("_total");
        let metrics = all.into_iter().map(|(labels, value)| {
            let (mut metric, mut counter, mut gauge) =
                (labelled(labels), Counter::default(), Gauge::default());
            counter.set_value(value);
            gauge.set_value(value);
            match is_counter {
                true => metric.set_counter(counter),
                false => metric.set_gauge(gauge),
            }
            metric
        });
        let kind = if is_counter {
            MetricType::COUNTER
        } else {
            MetricType::GAUGE
        };
        self.family(name, help, kind, metrics.collect());
    }

    pub fn one(&mut self, name: &str, help: &str, value: f64) {
        self.series(name, help, [(Vec::new(), value)]);
    }

    pub fn histograms(
        &mut self,
        name: &str,
        help: &str,
        all: impl IntoIterator<Item = (Labels, Timings)>,
    ) {
        let metrics = all.into_iter().map(|(labels, timings)| {
            let (mut metric, mut histogram, mut so_far) =
                (labelled(labels), Histogram::default(), 0);
            let buckets =
                (Timings::BOUNDS_US.into_iter().zip(timings.counts)).map(|(us, count)| {
                    let mut bucket = Bucket::default();
                    so_far += count;
                    bucket.set_cumulative_count(so_far);
                    bucket.set_upper_bound(us as f64 / 1e6);
                    bucket
                });
            histogram.set_bucket(buckets.collect());
            histogram.set_sample_count(timings.count());
            histogram.set_sample_sum(timings.sum_us as f64 / 1e6);
            metric.set_histogram(histogram);
            metric
        });
        self.family(name, help, MetricType::HISTOGRAM, metrics.collect());
    }

    fn family(&mut self, name: &str, help: &str, kind: MetricType, metrics: Vec<Metric>) {
        if metrics.is_empty() {
            return;
        }
        let mut family = MetricFamily::default();
        family.set_name(name.into());
        family.set_help(help.into());
        family.set_field_type(kind);
        family.set_metric(metrics);
        (TextEncoder::new().encode_utf8(&[family], &mut self.0)).expect("it has a name and series");
    }
}

fn labelled(labels: Labels) -> Metric {
    let pairs = labels.into_iter().map(|(name, value)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value);
        pair
    });
    let mut metric = Metric::default();
    metric.set_label(pairs.collect());
    metric
}
