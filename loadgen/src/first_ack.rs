//! The moment at which a starting broker first acknowledges a write.
//!
//! The write is an ordinary one: idempotent, with acks=all. Steps that have succeeded are not
//! repeated and connections are kept, so the retries take little from a broker that is busy
//! starting.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use dhara_net::client::{
    Connection, Error, NewTopic, ProducerIdentity, Security, TopicMetadata, topic_name,
};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProduceRequest;

use crate::clock::{Clock, Time};
use crate::exchange::{PRODUCE_BY_NAME, produce_request};
use crate::session::BatchTemplate;

const RETRY_PAUSE: Duration = Duration::from_millis(1);

pub fn first_ack(
    bootstrap: &str,
    security: &Security,
    topic: &str,
    timeout: Duration,
) -> Result<Time> {
    let mut probe = Probe {
        bootstrap,
        security,
        topic,
        deadline: Instant::now() + timeout,
        clock: Clock::start(),
        batch: BatchTemplate::new(1, 100, &mut fastrand::Rng::new()),
        connection: None,
        topic_exists: false,
        identity: None,
    };
    loop {
        let error = match probe.attempt() {
            Ok(()) => return Ok(probe.clock.now()),
            Err(error) => error,
        };
        match error {
            Error::Refused { .. } if is_transient(&error) => {}
            Error::Connect { .. }
            | Error::Closed { .. }
            | Error::TimedOut { .. }
            | Error::Io { .. } => {
                probe.connection = None;
            }
            _ => return Err(error.into()),
        }
        thread::sleep(RETRY_PAUSE);
        // An attempt with no time left would only replace this error with a timeout.
        if probe.time_left() < RETRY_PAUSE {
            return Err(error).context(format!("no write was acknowledged within {timeout:?}"));
        }
    }
}

/// Until its broker has registered, Kafka's controller has nowhere to place a replica.
fn is_transient(error: &Error) -> bool {
    error.is_retriable() || error.code() == Some(ResponseError::InvalidReplicationFactor)
}

struct Probe<'a> {
    bootstrap: &'a str,
    security: &'a Security,
    topic: &'a str,
    deadline: Instant,
    clock: Clock,
    batch: BatchTemplate,
    connection: Option<Connection>,
    topic_exists: bool,
    identity: Option<ProducerIdentity>,
}

impl Probe<'_> {
    fn attempt(&mut self) -> Result<(), Error> {
        // The id comes first because Kafka's first answer only starts it fetching a block of them.
        let identity = match self.identity {
            Some(identity) => identity,
            None => self.connection()?.init_producer_id()?,
        };
        self.identity = Some(identity);
        let topic = self.find_or_create_topic()?;
        let leader = topic.leader_of(0).unwrap_or(&topic.leaders[0]);
        if self.connection()?.address() != leader.address {
            self.connection = Some(Connection::connect_with(
                &leader.address,
                self.security,
                self.time_left(),
            )?);
        }
        self.write(identity, leader.partitions[0])
    }

    fn find_or_create_topic(&mut self) -> Result<TopicMetadata, Error> {
        let name = self.topic;
        match self.connection()?.topic_metadata(name) {
            Err(error)
                if !self.topic_exists
                    && error.code() == Some(ResponseError::UnknownTopicOrPartition) => {}
            outcome => return outcome,
        }
        match self.connection()?.create_topic(&NewTopic::new(name, 1)) {
            Err(error) if error.code() != Some(ResponseError::TopicAlreadyExists) => {
                return Err(error);
            }
            _ => self.topic_exists = true,
        }
        self.connection()?.topic_metadata(name)
    }

    fn write(&mut self, identity: ProducerIdentity, partition: i32) -> Result<(), Error> {
        let batch = self.batch.stamped(identity, 0, self.clock.now());
        let (topic, connection) = (topic_name(self.topic), self.connection()?);
        let request = produce_request(topic, [(partition, batch)], connection.timeout_ms());
        let version = connection.version_up_to::<ProduceRequest>(PRODUCE_BY_NAME)?;
        let reply = connection.call_at(&request, version)?;

        let answer = reply
            .responses
            .iter()
            .flat_map(|topic| &topic.partition_responses)
            .next();
        let code = answer.map_or(ResponseError::UnknownServerError.code(), |p| p.error_code);
        let message = answer.and_then(|answer| answer.error_message.as_ref());
        Error::check(code, message, || {
            format!("write to {}-{partition}", self.topic)
        })
    }

    /// The connection in use, with its timeout cut to the time that is left.
    fn connection(&mut self) -> Result<&mut Connection, Error> {
        let time_left = self.time_left();
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => Connection::connect_with(self.bootstrap, self.security, time_left)?,
        };
        connection.set_timeout(time_left);
        Ok(self.connection.insert(connection))
    }

    fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }
}
