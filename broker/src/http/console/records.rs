//! The record browser: one partition, from an offset or a time.

use std::ops::ControlFlow;

use dhara_net::client::error_name;
use dhara_replication::metadata::{Operation, Topic};
use dhara_storage::LogKey;
use dhara_storage::batch::{self, HEADER_BYTES, Header, Marker, Record};
use maud::{Markup, html};

use super::figures::{bytes, count};
use super::layout::{Missing, Page, Section, badge, records_link, topic_link};
use super::{Scene, topics};
use crate::access::On;
use crate::inspect::{self, Question, Seek};
use crate::text::plain;
use crate::{clock, moment};

const ROWS: usize = 50;
/// A page of large records has fewer.
const MAX_READS: usize = 16;
const PREVIEW_BYTES: usize = 200;
const MAX_SHOWN_BYTES: usize = 4 << 10;
const MAX_HEADERS: usize = 16;

struct Found {
    start: i64,
    high_watermark: i64,
    /// Those that the rows cover.
    offsets: std::ops::Range<i64>,
    rows: Vec<Markup>,
}

pub async fn page(scene: &Scene<'_>) -> Result<Page, Missing> {
    let (topic, query) = (topics::named(scene, "topic")?, &scene.query);
    if !scene.viewer.may(Operation::Read, On::Topic(&topic.name)) {
        return Err(Missing::RightToRead);
    }
    let partition = Some(query.get("partition").trim())
        .filter(|it| !it.is_empty())
        .unwrap_or("0");
    let found = find(scene, topic, partition).await;
    let fixed = html! {
        form {
            input type="hidden" name="topic" value=(topic.name);
            label { "Partition" input type="number" name="partition" min="0" max=(topic.partitions.len() - 1) value=(partition); }
            label { "From offset" input name="offset" inputmode="numeric" placeholder="the newest"; }
            label { "or from time" input .wide name="time" placeholder="15m ago, or 2026-03-01 09:30 (UTC)"; }
            button { "Seek" }
        }
        @match found {
            Err(why) => p .notice .bad { (plain(&why)) },
            Ok((partition, found)) => (table(topic, partition, &found)),
        }
    };
    Ok(Page {
        section: Section::Topics,
        title: format!("Records of {}", topic.name),
        fixed,
        live: None,
    })
}

fn seek(offset: &str, time: &str) -> Result<Seek, String> {
    match (offset.trim().replace(',', ""), time.trim()) {
        (offset, "") if offset.is_empty() => Ok(Seek::Last(ROWS as i64)),
        (offset, "") => {
            (offset.parse().map(Seek::Offset)).map_err(|_| "An offset is a whole number.".into())
        }
        (offset, _) if !offset.is_empty() => Err("Give an offset or a time, not both.".into()),
        (_, time) => (moment::parse(time, clock::wall_ms()).map(Seek::Time))
            .map_err(|why| format!("That is no time: {why}.")),
    }
}

async fn find(scene: &Scene<'_>, topic: &Topic, partition: &str) -> Result<(i32, Found), String> {
    let mut seek = seek(scene.query.get("offset"), scene.query.get("time"))?;
    let last = topic.partitions.len() - 1;
    let known = (partition.parse().ok()).and_then(|it| Some((it, topic.partition(it)?.leader)));
    let (partition, leader) = known.ok_or_else(|| format!("The partitions are 0 to {last}."))?;
    let key = LogKey {
        topic: topic.id,
        partition,
    };
    let nodes = &scene.console.nodes;
    let max_inflated_bytes = nodes.own().map_or(0, |node| node.sizing.scratch_bytes);
    let mut found = None::<Found>;
    for _ in 0..MAX_READS {
        let answer: Option<Result<inspect::Page, i16>> =
            nodes.ask(leader, Question::Records(key, seek)).await;
        let page = (answer.ok_or("The partition has no leader that answers.")?)
            .map_err(|code| format!("Its leader cannot read it now: {}.", error_name(code)))?;
        let found = found.get_or_insert_with(|| Found {
            start: page.start,
            high_watermark: page.high_watermark,
            offsets: page.offset..page.offset,
            rows: Vec::new(),
        });
        for (header, batch) in batch::batches(&page.batches) {
            found.take(header, batch, max_inflated_bytes);
        }
        if found.is_full() {
            break;
        }
        seek = Seek::Offset(found.offsets.end);
    }
    Ok((partition, found.expect("there was a read")))
}

impl Found {
    fn is_full(&self) -> bool {
        self.rows.len() >= ROWS || self.offsets.end >= self.high_watermark
    }

    fn take(&mut self, header: &Header, batch: &[u8], max_inflated_bytes: usize) {
        if self.is_full() || header.next_offset() <= self.offsets.end {
            return;
        }
        let remark = |what: &str| {
            html! { tr { td .number { (count(header.base_offset())) } td .empty colspan="4" { (plain(what)) } } }
        };
        if !batch::checksum_holds(batch) {
            self.rows
                .push(remark("This batch is damaged: it fails its checksum."));
        } else if let Some((marker, _)) = Marker::decode(header, &batch[HEADER_BYTES..]) {
            let ending = if marker.commits { "commits" } else { "aborts" };
            (self.rows).push(remark(&format!(
                "Producer {} {ending} its transaction.",
                marker.producer.id
            )));
        } else {
            let visited = batch::visit_records(batch, max_inflated_bytes, |record| {
                if self.is_full() {
                    return ControlFlow::Break(());
                }
                if record.offset >= self.offsets.end {
                    self.offsets.end = record.offset + 1;
                    self.rows.push(row(header, record));
                }
                ControlFlow::Continue(())
            });
            match visited {
                Ok(Some(())) => return,
                Ok(None) => {}
                Err(refusal) => (self.rows).push(remark(&format!(
                    "This batch cannot be shown: {}",
                    refusal.message
                ))),
            }
        }
        self.offsets.end = header.next_offset();
    }
}

/// The first `most` bytes, without the pieces of a letter that is cut in two.
fn clipped(data: &[u8], most: usize) -> Markup {
    let is_inside_letter = |at: &usize| data.get(*at).is_some_and(|byte| byte & 0xc0 == 0x80);
    let end = (most - 3..=most)
        .rev()
        .find(|at| !is_inside_letter(at))
        .unwrap_or(most);
    html! {
        (plain(&data[..end.min(data.len())]))
        @if data.len() > end { i { "… " (bytes(data.len() as f64)) " in all" } }
    }
}

fn field(data: Option<&[u8]>) -> Markup {
    html! {
        @match data {
            None => i { "null" },
            Some([]) => i { "empty" },
            Some(data) if data.len() <= PREVIEW_BYTES => (plain(data)),
            Some(data) => details {
                summary { (clipped(data, PREVIEW_BYTES)) }
                (clipped(data, MAX_SHOWN_BYTES))
            },
        }
    }
}

fn row(header: &Header, record: Record<'_>) -> Markup {
    let more_headers = record.headers.clone().count().saturating_sub(MAX_HEADERS);
    html! {
        tr {
            td .number { (count(record.offset)) }
            td .time {
                (moment::show(record.timestamp))
                @if header.is_transactional() { br; (badge("plain", format!("transaction of producer {}", header.producer_id()))) }
            }
            td .data .key { (field(record.key)) }
            td .data { (field(record.value)) }
            td .data .key {
                @for (name, value) in record.headers.take(MAX_HEADERS) {
                    div {
                        b { (clipped(name, PREVIEW_BYTES)) } " "
                        @if let Some(value) = value { (clipped(value, PREVIEW_BYTES)) } @else { i { "null" } }
                    }
                }
                @if more_headers > 0 { i { (more_headers) " more" } }
            }
        }
    }
}

fn table(topic: &Topic, partition: i32, found: &Found) -> Markup {
    let from = |offset| records_link(&topic.name, partition, offset);
    html! {
        section .card {
            nav .pages {
                span {
                    "Partition " (partition) " of " (topic_link(&topic.name))
                    @if found.start < found.high_watermark {
                        " has offsets " (count(found.start)) " to " (count(found.high_watermark - 1))
                    } @else { " is empty" }
                }
                @if found.offsets.start > found.start {
                    a href=(from(Some(found.start))) { "Oldest" }
                    a href=(from(Some((found.offsets.start - ROWS as i64).max(found.start)))) { "Older" }
                }
                @if found.offsets.end < found.high_watermark { a href=(from(Some(found.offsets.end))) { "Newer" } }
                a href=(from(None)) { "Newest" }
            }
            @if found.rows.is_empty() { p .empty { "There is no record from there on." } } @else {
                table .records {
                    tr { th .number { "Offset" } th { "Time" } th { "Key" } th { "Value" } th { "Headers" } }
                    @for row in &found.rows { (row) }
                }
            }
        }
    }
}
