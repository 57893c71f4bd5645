//! Producers that commit one transaction after another, as fast as they are answered, free of I/O.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use dhara_net::client::Error;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    AddPartitionsToTxnResponse, EndTxnResponse, ProduceRequest, ProduceResponse, TopicName,
};

use super::{Holder, Protocol};
use crate::clock::Time;
use crate::driver::Callers;
use crate::exchange::{Answer, Ask, produce_request};
use crate::ledger::Latencies;
use crate::session::{BACKOFF, BatchTemplate};

const RECORD_BYTES: usize = 100;

/// A refused request is sent again at once, and then after pauses that double from this, so that
/// the retries do not starve the work that they wait for.
const FIRST_PAUSE: Duration = Duration::from_micros(100);

/// What every transaction is like.
pub struct Terms {
    protocol: Protocol,
    topic: TopicName,
    /// By partition.
    batches: Vec<BatchTemplate>,
    timeout: Duration,
}

impl Terms {
    /// There must be at least as many `records` as `partitions`.
    pub fn new(
        protocol: Protocol,
        topic: TopicName,
        records: u32,
        partitions: u32,
        timeout: Duration,
        random: &mut fastrand::Rng,
    ) -> Self {
        let batches = (0..partitions).map(|partition| {
            let share = (records - partition).div_ceil(partitions);
            BatchTemplate::new(share, RECORD_BYTES, random).transactional()
        });
        Self {
            protocol,
            topic,
            batches: batches.collect(),
            timeout,
        }
    }
}

/// The request that is in flight, or else comes next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Idle,
    Add,
    Write,
    Commit,
}

pub struct Producer {
    holder: Holder,
    /// By partition.
    sequences: Vec<i32>,
    step: Step,
    /// The partitions that have yet to take this transaction's batch.
    unwritten: Vec<i32>,
    began_at: Time,
    due: Time,
    next_pause: Duration,
}

impl Producer {
    pub fn new(holder: Holder, partitions: usize) -> Self {
        Self {
            holder,
            sequences: vec![0; partitions],
            step: Step::Idle,
            unwritten: Vec::new(),
            began_at: Time(0),
            due: Time(0),
            next_pause: Duration::ZERO,
        }
    }

    fn begin(&mut self, terms: &Terms, now: Time) {
        self.began_at = now;
        self.unwritten.extend(0..terms.batches.len() as i32);
        self.step = match terms.protocol {
            Protocol::Old => Step::Add,
            Protocol::New => Step::Write,
        };
    }

    fn write(&self, terms: &Terms) -> ProduceRequest {
        let partitions = self.unwritten.iter().map(|&partition| {
            let at = partition as usize;
            let batch =
                terms.batches[at].stamped(self.holder.identity, self.sequences[at], self.began_at);
            (partition, batch)
        });
        let timeout_ms = i32::try_from(terms.timeout.as_millis()).unwrap_or(i32::MAX);
        produce_request(terms.topic.clone(), partitions, timeout_ms)
            .with_transactional_id(Some(self.holder.id.clone()))
    }

    fn handle_added(&mut self, reply: &AddPartitionsToTxnResponse) -> Result<()> {
        let mut added = 0;
        let topics = reply.results_by_topic_v3_and_below.iter();
        for answer in topics.flat_map(|topic| &topic.results_by_partition) {
            // That is said of the partitions beside the one whose error tells the cause.
            if answer.partition_error_code != ResponseError::OperationNotAttempted.code() {
                Error::check(answer.partition_error_code, None, || {
                    format!("add partition {} to a transaction", answer.partition_index)
                })?;
                added += 1;
            }
        }
        ensure!(
            added == self.unwritten.len(),
            "the answer to AddPartitionsToTxn has the wrong number of partitions"
        );
        self.step = Step::Write;
        Ok(())
    }

    fn handle_written(&mut self, terms: &Terms, reply: &ProduceResponse) -> Result<()> {
        let mut outcome = Ok(());
        let topics = reply.responses.iter();
        for answer in topics.flat_map(|topic| &topic.partition_responses) {
            let place = self.unwritten.iter().position(|&it| it == answer.index);
            let place = place.context("the answer to a write names a partition not in it")?;
            let action = || format!("write to {}-{}", terms.topic.as_str(), answer.index);
            match Error::check(answer.error_code, answer.error_message.as_ref(), action) {
                Ok(()) => {
                    let at = self.unwritten.remove(place) as usize;
                    let records = terms.batches[at].volume().records as i32;
                    self.sequences[at] = self.sequences[at].wrapping_add(records) & i32::MAX;
                }
                Err(error) if may_pass(&error) => outcome = Err(error),
                Err(error) => return Err(error.into()),
            }
        }
        outcome?;
        ensure!(
            self.unwritten.is_empty(),
            "the answer to a write leaves out a partition"
        );
        self.step = Step::Commit;
        Ok(())
    }

    fn handle_committed(&mut self, terms: &Terms, reply: &EndTxnResponse) -> Result<()> {
        if self.holder.handle_committed(terms.protocol, reply)? {
            self.sequences.fill(0);
        }
        self.step = Step::Idle;
        Ok(())
    }
}

fn may_pass(refusal: &Error) -> bool {
    refusal.is_retriable() || refusal.code() == Some(ResponseError::ConcurrentTransactions)
}

pub struct Producers {
    terms: Terms,
    each: Vec<Producer>,
    /// Since the start, whatever becomes of `latency`.
    committed: u64,
    pub may_begin: bool,
    /// Of every committed transaction, from its first request.
    pub latency: Latencies,
    pub retries: u64,
}

impl Producers {
    pub fn new(terms: Terms, each: Vec<Producer>) -> Self {
        Self {
            terms,
            each,
            committed: 0,
            may_begin: true,
            latency: Latencies::default(),
            retries: 0,
        }
    }

    pub fn are_idle(&self) -> bool {
        self.each.iter().all(|producer| producer.step == Step::Idle)
    }

    /// Checks each partition's last stable offset against the one from before the first write.
    pub fn verify(&self, before: &[i64], after: &[i64]) -> Result<()> {
        for (partition, batch) in self.terms.batches.iter().enumerate() {
            let with_markers = self.committed * (batch.volume().records + 1);
            let expected = before[partition].saturating_add_unsigned(with_markers);
            ensure!(
                after[partition] == expected,
                "the last stable offset of {}-{partition} is {}, but after {} committed \
                 transactions it should be {expected}",
                self.terms.topic.as_str(),
                after[partition],
                self.committed
            );
        }
        Ok(())
    }
}

impl Callers for Producers {
    fn due(&self, caller: usize) -> Option<Time> {
        let producer = &self.each[caller];
        (self.may_begin || producer.step != Step::Idle).then_some(producer.due)
    }

    fn ask(&mut self, caller: usize, now: Time) -> Ask {
        let producer = &mut self.each[caller];
        match producer.step {
            Step::Idle => {
                producer.begin(&self.terms, now);
                self.ask(caller, now)
            }
            Step::Add => {
                let partitions = producer.unwritten.clone();
                Ask::AddPartitionsToTxn(producer.holder.add(&self.terms.topic, partitions))
            }
            Step::Write => Ask::Produce(producer.write(&self.terms)),
            Step::Commit => Ask::EndTxn(producer.holder.commit()),
        }
    }

    fn handle_answer(&mut self, caller: usize, now: Time, answer: Answer) -> Result<()> {
        let (terms, producer) = (&self.terms, &mut self.each[caller]);
        let outcome = match &answer {
            Answer::AddPartitionsToTxn(reply) => producer.handle_added(reply),
            Answer::Produce(reply) => producer.handle_written(terms, reply),
            Answer::EndTxn(reply) => producer.handle_committed(terms, reply),
            _ => bail!("a producer was given the answer to another's request"),
        };
        match outcome {
            Ok(()) => producer.next_pause = Duration::ZERO,
            Err(error) if error.downcast_ref().is_some_and(may_pass) => {
                ensure!(
                    now.since(producer.began_at) < terms.timeout,
                    "a transaction was still refused after {:?}: {error}",
                    terms.timeout
                );
                self.retries += 1;
                producer.due = now + producer.next_pause;
                producer.next_pause = (2 * producer.next_pause).clamp(FIRST_PAUSE, BACKOFF);
            }
            Err(error) => return Err(error),
        }
        if producer.step == Step::Idle {
            self.committed += 1;
            self.latency.record(producer.began_at, now);
        }
        Ok(())
    }
}
