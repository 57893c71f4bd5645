//! The topic under load: finding or creating it, waiting until it serves, and removing it.
//!
//! Only a topic whose creation this process saw succeed is ever deleted.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dhara_net::client::{
    Connection, Error, Leader, LogEdge, NewTopic, Security, TopicMetadata, topic_name,
};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};

use crate::cli::notices::warn;
use crate::workload::{Traffic, Workload};

const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// Extra patience for making or removing each partition: Kafka needs files for every one.
const PER_PARTITION: Duration = Duration::from_millis(20);

/// How long each address of `--bootstrap` has to answer for the first time.
const FIRST_CONTACT: Duration = Duration::from_secs(5);

/// Where the load goes.
#[derive(Clone, Debug)]
pub struct Target {
    /// Never empty.
    pub bootstrap: Vec<String>,
    pub security: Security,
    pub topic: String,
    pub keep_topic: bool,
    /// How long a write, a fetch or a step of the setup may take.
    pub timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Found,
    Created,
}

impl Target {
    pub fn connect(&self, address: &str) -> Result<Connection, Error> {
        Connection::connect_with(address, &self.security, self.timeout)
    }

    pub fn connect_to_any(&self) -> Result<Connection, Error> {
        connect_to_any(&self.bootstrap, &self.security, self.timeout)
    }

    /// The topic's partitions as one broker sees them, with or without leaders.
    pub fn ask_for_leaders(&self, connection: &mut Connection) -> Result<MetadataResponse, Error> {
        let wanted = MetadataRequestTopic::default().with_name(Some(topic_name(&self.topic)));
        let request = MetadataRequest::default()
            .with_topics(Some(vec![wanted]))
            .with_allow_auto_topic_creation(false);
        connection.call(&request)
    }

    /// Runs `measure` on the topic, which is created if need be and then deleted again.
    ///
    /// `measure` gets a target that knows the topic's leaders too, in case the first broker dies.
    pub fn with_topic<T>(
        mut self,
        workload: &Workload,
        measure: impl FnOnce(&Self, TopicMetadata, Origin) -> Result<T>,
    ) -> Result<T> {
        // The usual soft limit of 1,024 descriptors would cap the connections.
        dhara_tuning::raise_limits();
        let origin = self.ensure_topic(workload)?;
        let outcome = self.await_leaders(workload, origin).and_then(|topic| {
            for Leader { address, .. } in &topic.leaders {
                if !self.bootstrap.contains(address) {
                    self.bootstrap.push(address.clone());
                }
            }
            measure(&self, topic, origin)
        });
        if origin == Origin::Created
            && !self.keep_topic
            && let Err(error) = self.remove_topic(workload)
        {
            warn(format_args!("{error:#}"));
        }
        outcome
    }

    /// What `ask` gives for each partition of each leader, by partition. Leaders may be changing.
    pub fn ask_leaders(
        &self,
        ask: impl Fn(&mut Connection, &str, &[i32]) -> Result<Vec<i64>, Error>,
    ) -> Result<(TopicMetadata, Vec<i64>), Error> {
        let attempt = || {
            let topic = self.connect_to_any()?.topic_metadata(&self.topic)?;
            let mut answers = BTreeMap::new();
            for Leader {
                address,
                partitions,
                ..
            } in &topic.leaders
            {
                let offsets = ask(&mut self.connect(address)?, &self.topic, partitions)?;
                answers.extend(partitions.iter().copied().zip(offsets));
            }
            Ok((topic, answers.into_values().collect()))
        };
        // A leader that has just died is still named for a moment.
        retry_if(self.timeout, attempt, |error| {
            error.code().is_none() || error.is_retriable()
        })
    }

    /// Creates the topic, unless it exists.
    pub fn ensure_topic(&self, workload: &Workload) -> Result<Origin> {
        let patience = FIRST_CONTACT * self.bootstrap.len() as u32;
        let mut connection =
            connect_to_any(&self.bootstrap, &self.security, patience.min(self.timeout))?;
        connection.set_timeout(self.timeout);
        match connection.topic_metadata(&self.topic) {
            Err(error) if error.code() == Some(ResponseError::UnknownTopicOrPartition) => {}
            Err(error) if !error.is_retriable() => return Err(error.into()),
            _ => return Ok(Origin::Found),
        }
        ensure!(
            workload.traffic != Traffic::Read,
            "there is no topic {} to read: run --phase fill first",
            self.topic
        );
        connection.set_timeout(self.patience(workload));
        let topic = NewTopic {
            replication_factor: workload.replication_factor.unwrap_or(-1),
            configs: workload.topic_configs.clone(),
            ..NewTopic::new(&self.topic, workload.partitions as i32)
        };
        match connection.create_topic(&topic) {
            Ok(()) => Ok(Origin::Created),
            Err(error) if error.code() == Some(ResponseError::TopicAlreadyExists) => {
                Ok(Origin::Found)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Waits until every partition's leader serves it, so that the run's first write is not refused.
    pub fn await_leaders(&self, workload: &Workload, origin: Origin) -> Result<TopicMetadata> {
        let patience = self.patience(workload);
        let wanted = workload.partitions as usize;
        let mut bootstrap = self.connect_to_any()?;
        let topic = retry(patience, || {
            let topic = bootstrap.topic_metadata(&self.topic)?;
            if origin == Origin::Created && topic.partition_count() < wanted {
                // Kafka may publish a large topic's partitions in several steps.
                let code = ResponseError::LeaderNotAvailable.code();
                Error::check(code, None, || {
                    format!("find all partitions of {}", self.topic)
                })?;
            }
            for leader in &topic.leaders {
                let mut connection = self.connect(&leader.address)?;
                connection.set_timeout(patience);
                connection.list_offsets(&topic.name, &leader.partitions, LogEdge::End)?;
            }
            Ok(topic)
        })?;
        let found = topic.partition_count();
        ensure!(
            found == wanted,
            "topic {} has {found} partitions, not {wanted}: pass --partitions {found}, or name \
             another topic",
            self.topic
        );
        Ok(topic)
    }

    fn remove_topic(&self, workload: &Workload) -> Result<()> {
        let delete = || {
            let mut connection = self.connect_to_any()?;
            connection.set_timeout(self.patience(workload));
            connection.delete_topic(&self.topic)
        };
        delete().with_context(|| format!("topic {} was left behind", self.topic))
    }

    fn patience(&self, workload: &Workload) -> Duration {
        self.timeout + PER_PARTITION * workload.partitions
    }
}

/// Connects to the first of `addresses` that answers within its share of `timeout`.
pub fn connect_to_any(
    addresses: &[String],
    security: &Security,
    timeout: Duration,
) -> Result<Connection, Error> {
    let (last, others) = addresses.split_last().expect("--bootstrap is required");
    let connect = |address: &String| {
        Connection::connect_with(address, security, timeout / addresses.len() as u32)
    };
    let found = others.iter().find_map(|address| connect(address).ok());
    let mut connection = found.map_or_else(|| connect(last), Ok)?;
    connection.set_timeout(timeout);
    Ok(connection)
}

/// Repeats `attempt` while the broker's refusal is retriable, for up to `patience`.
pub fn retry<T>(patience: Duration, attempt: impl FnMut() -> Result<T, Error>) -> Result<T, Error> {
    retry_if(patience, attempt, Error::is_retriable)
}

fn retry_if<T>(
    patience: Duration,
    mut attempt: impl FnMut() -> Result<T, Error>,
    may_pass: impl Fn(&Error) -> bool,
) -> Result<T, Error> {
    let deadline = Instant::now() + patience;
    loop {
        match attempt() {
            Err(error) if may_pass(&error) && Instant::now() < deadline => {
                thread::sleep(RETRY_PAUSE);
            }
            outcome => return outcome,
        }
    }
}
