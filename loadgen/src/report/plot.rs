//! A comparison's plots, as SVG: throughput over time, and latency by percentile.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use plotters::prelude::*;

use super::comparison::number;
use super::{Comparison, Report, printable};
use crate::ledger::{Flow, Latencies};

const WIDTH: u32 = 560;
const CHART_HEIGHT: u32 = 320;
/// The legend has two labels in a row, under the chart.
const LEGEND_ROW_HEIGHT: u32 = 22;
const FONT: (&str, u32) = ("sans-serif", 16);

/// Okabe and Ito's, which stay apart for readers who confuse colours.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];

/// The last percentile that is drawn is 99.99.
const NINES: f64 = 4.0;

pub struct Plot {
    pub title: String,
    pub svg: String,
}

/// One run's line. Its label's place among all decides its colour.
struct Line {
    place: usize,
    label: String,
    points: Vec<(f64, f64)>,
}

struct Axis<'a> {
    name: &'a str,
    range: (f64, f64),
    marks: usize,
    text: &'a dyn Fn(&f64) -> String,
}

pub fn all(comparison: &Comparison) -> Result<Vec<Plot>> {
    let lines = |points: &dyn Fn(&Report) -> Vec<(f64, f64)>| {
        let lines = comparison.runs.iter().map(|run| Line {
            place: comparison
                .titles
                .iter()
                .take_while(|it| **it != run.title())
                .count(),
            label: printable(run.title()),
            points: points(run),
        });
        Some(Vec::from_iter(lines.filter(|line| !line.points.is_empty())))
            .filter(|it| !it.is_empty())
    };
    let mut plots = Vec::new();
    if let Some(lines) = lines(&|run| rates(&run.tally.produced)) {
        plots.push(over_time("produced", &lines)?);
    }
    if let Some(lines) = lines(&|run| rates(&run.tally.fetched)) {
        plots.push(over_time("fetched", &lines)?);
    }
    for (index, (name, _)) in comparison.runs[0].latencies().into_iter().enumerate() {
        let points = |run: &Report| {
            run.latencies()[index]
                .1
                .map(percentiles)
                .unwrap_or_default()
        };
        if let Some(lines) = lines(&points).filter(|_| name != "sent") {
            plots.push(by_percentile(name, &lines)?);
        }
    }
    Ok(plots)
}

/// Names each file after its workload and its title.
pub fn save_all(comparisons: &[Comparison], folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot create {folder:?}"))?;
    for comparison in comparisons {
        for plot in all(comparison)? {
            let name = format!("{} {}", comparison.workload, plot.title);
            let words = name.split(|it: char| !it.is_alphanumeric());
            let name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-");
            let path = folder.join(format!("{name}.svg"));
            fs::write(&path, plot.svg).with_context(|| format!("cannot write {path:?}"))?;
        }
    }
    Ok(())
}

/// Seconds since the warm-up, and records a second. The two steps at the ends are left out where
/// there are others, since they are only partly measured.
fn rates(flow: &Flow) -> Vec<(f64, f64)> {
    let (Some((from, _)), timeline) = (flow.span, &flow.timeline) else {
        return Vec::new();
    };
    let step_seconds = timeline.step_ms as f64 / 1e3;
    let points = Vec::from_iter(timeline.steps().map(|(at_ms, records)| {
        let middle = at_ms as f64 / 1e3 + step_seconds / 2.0 - from.unix_seconds();
        (middle.max(0.0), records as f64 / step_seconds)
    }));
    match &points[..] {
        [_, inner @ .., _] if inner.len() > 1 => inner.to_vec(),
        _ => points,
    }
}

/// The number of nines in a percentile, and the logarithm of its milliseconds.
fn percentiles(Latencies(histogram): &Latencies) -> Vec<(f64, f64)> {
    let nines = (0..=100).map(|step| f64::from(step) * NINES / 100.0);
    let point = |nines: f64| {
        let nanos = histogram.value_at_quantile(1.0 - 0.1f64.powf(nines));
        (nines, (nanos.max(1000) as f64 / 1e6).log10())
    };
    nines.map(point).collect()
}

fn bounds(lines: &[Line], of: fn(&(f64, f64)) -> f64) -> (f64, f64) {
    let values = lines.iter().flat_map(|line| &line.points).map(of);
    values.fold((f64::MAX, f64::MIN), |(low, high), it| {
        (low.min(it), high.max(it))
    })
}

fn over_time(verb: &str, lines: &[Line]) -> Result<Plot> {
    let seconds = Axis {
        name: "seconds",
        range: (0.0, bounds(lines, |it| it.0).1.max(0.1)),
        marks: 8,
        text: &|seconds| format!("{}", (seconds * 1e3).round() / 1e3),
    };
    let rate = Axis {
        name: "records a second",
        range: (0.0, 1.0 + 1.05 * bounds(lines, |it| it.1).1),
        marks: 6,
        text: &|rate| number(*rate),
    };
    draw(format!("{verb} over time"), seconds, rate, lines)
}

fn by_percentile(name: &str, lines: &[Line]) -> Result<Plot> {
    let percentile = Axis {
        name: "percentile",
        range: (0.0, NINES),
        marks: NINES as usize + 1,
        text: &|nines| format!("{}", (1e4 - 1e4 * 0.1f64.powf(*nines)).round() / 100.0),
    };
    let (low, high) = bounds(lines, |it| it.1);
    let (low, high) = (low.floor(), high.floor() + 1.0);
    let latency = Axis {
        name: "milliseconds",
        range: (low, high),
        marks: (high - low) as usize + 1,
        text: &|power| format!("{:.*}", (-power).max(0.0) as usize, 10f64.powf(*power)),
    };
    draw(format!("{name} latency"), percentile, latency, lines)
}

fn draw(title: String, x: Axis, y: Axis, lines: &[Line]) -> Result<Plot> {
    let mut svg = String::new();
    let height = CHART_HEIGHT + LEGEND_ROW_HEIGHT * lines.len().div_ceil(2) as u32;
    let area = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
    area.fill(&WHITE)?;
    let (upper, legend) = area.split_vertically(CHART_HEIGHT);
    let mut chart = ChartBuilder::on(&upper)
        .caption(&title, (FONT.0, 20))
        .margin(12)
        .margin_right(24)
        .x_label_area_size(40)
        .y_label_area_size(88)
        .build_cartesian_2d(x.range.0..x.range.1, y.range.0..y.range.1)?;
    (chart.configure_mesh())
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1))
        .label_style(FONT)
        .x_desc(x.name)
        .x_labels(x.marks)
        .x_label_formatter(x.text)
        .y_desc(y.name)
        .y_labels(y.marks)
        .y_label_formatter(y.text)
        .draw()?;
    for (number, line) in (0..).zip(lines) {
        let pen = COLOURS[line.place % COLOURS.len()].stroke_width(2);
        chart.draw_series(LineSeries::new(line.points.iter().copied(), pen))?;
        let (x, y) = (
            100 + number % 2 * 200,
            number / 2 * LEGEND_ROW_HEIGHT as i32,
        );
        legend.draw(&PathElement::new([(x, y + 6), (x + 20, y + 6)], pen))?;
        legend.draw(&Text::new(line.label.as_str(), (x + 26, y), FONT))?;
    }
    area.present()?;
    drop((chart, upper, legend, area));
    Ok(Plot { title, svg })
}
