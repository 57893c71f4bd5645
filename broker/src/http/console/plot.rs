//! Plots as SVG. They have classes and no colours, so the style sheet can suit a dark screen too.

use std::fmt::Write;

use maud::{Markup, html};

use super::figures;
use super::history::{SPAN_MS, Throughput, Trail};

const LEFT: f64 = 72.0;
const RIGHT: f64 = 552.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 150.0;
const MINUTE_MS: i64 = 60_000;

/// The least round number that is not below `value`, and whose half is round too.
fn ceiling(value: f64) -> f64 {
    let decade = 10_f64.powf(value.max(2.0).log10().floor());
    let steps = [2.0, 4.0, 6.0, 8.0, 10.0].map(|step| step * decade);
    steps.into_iter().find(|it| *it >= value).unwrap_or(value)
}

/// From the first value to the last, within a box.
fn path(trail: &Trail, x: impl Fn(i64) -> f64, y: impl Fn(f64) -> f64) -> String {
    let mut path = String::new();
    let points = Vec::from_iter(trail.0.iter().copied());
    for run in points.split(|(_, value)| value.is_nan()) {
        // A run's first point comes twice, so that one alone shows as a dot.
        let steps = run.first().map(|it| ('M', it)).into_iter();
        for (command, &(ms, value)) in steps.chain(run.iter().map(|it| ('L', it))) {
            write!(path, "{command}{:.1} {:.1}", x(ms), y(value)).expect("a string");
        }
    }
    path
}

fn greatest<'a>(trails: impl Iterator<Item = &'a Trail>) -> f64 {
    (trails.flat_map(|it| &it.0)).fold(0.0, |most, (_, value)| value.max(most))
}

pub fn lines(
    title: &str,
    series: &[(&str, &Trail)],
    show: fn(f64) -> String,
    now_ms: i64,
) -> Markup {
    let first_ms = (series
        .iter()
        .filter_map(|(_, it)| it.0.front())
        .map(|it| it.0))
    .min();
    let span_ms = (now_ms - first_ms.unwrap_or(now_ms)).clamp(MINUTE_MS, SPAN_MS);
    let minutes = (span_ms + MINUTE_MS - 1) / MINUTE_MS;
    let top = ceiling(greatest(series.iter().map(|it| it.1)));
    let x = |ms| RIGHT - (RIGHT - LEFT) * (now_ms - ms) as f64 / (minutes * MINUTE_MS) as f64;
    let y = |value: f64| BOTTOM - (BOTTOM - TOP) * value / top;
    let latest = |trail: &Trail| trail.0.back().map(|it| it.1).filter(|it| !it.is_nan());
    html! {
        figure .card {
            figcaption {
                h2 { (title) }
                @for (number, (name, trail)) in series.iter().enumerate() {
                    span .legend .{"line" (number)} {
                        (name) " " b { (latest(trail).map_or("-".into(), show)) }
                    }
                }
            }
            svg .plot viewBox="0 0 560 172" role="img" aria-label=(title) {
                @for value in [0.0, top / 2.0, top] {
                    line x1=(LEFT) x2=(RIGHT) y1=(y(value)) y2=(y(value)) {}
                    text x=(LEFT - 8.0) y=(y(value) + 4.0) text-anchor="end" { (show(value)) }
                }
                text x=(LEFT) y="168" { (minutes) " min ago" }
                text x=(RIGHT) y="168" text-anchor="end" { "now" }
                @for (number, (_, trail)) in series.iter().enumerate() {
                    path .{"line" (number)} d=(path(trail, x, y)) {}
                }
            }
        }
    }
}

pub fn throughput(trails: &Throughput, now_ms: i64) -> Markup {
    let series = [("written", &trails.bytes_in), ("read", &trails.bytes_out)];
    lines("Throughput", &series, figures::byte_rate, now_ms)
}

/// Small enough for a cell of a table.
pub fn spark(trail: &Trail) -> Markup {
    let [first_ms, last_ms] = [trail.0.front(), trail.0.back()].map(|it| it.map_or(0, |it| it.0));
    let top = greatest([trail].into_iter()).max(1.0);
    let x = |ms| 118.0 - 116.0 * (last_ms - ms) as f64 / (last_ms - first_ms).max(1) as f64;
    html! {
        svg .spark viewBox="0 0 120 22" aria-hidden="true" {
            path .line0 d=(path(trail, x, |value| 20.0 - 18.0 * value / top)) {}
        }
    }
}

/// `part` is from 0 to 1.
pub fn bar(part: f64, is_alarming: bool) -> Markup {
    html! {
        svg .bar .alarming[is_alarming] viewBox="0 0 100 8" preserveAspectRatio="none" aria-hidden="true" {
            rect width=(format!("{:.1}", 100.0 * part.clamp(0.0, 1.0))) height="8" {}
        }
    }
}
