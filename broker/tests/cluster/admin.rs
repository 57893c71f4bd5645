//! The admin requests that the tests make. Those that a passing election can fail are sent again.

use dhara_net::client::{Connection, Error, NewTopic, Placement, topic_name};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::{AlterPartitionReassignmentsRequest, BrokerId};

use crate::broker::eventually;
use crate::traffic::Place;

pub fn insist<T>(mut call: impl FnMut() -> Result<T, Error>) -> T {
    let mut value = None;
    eventually("the controller answers", || {
        match call() {
            Err(error) if error.code() == Some(ResponseError::RequestTimedOut) => {}
            result => value = Some(result.unwrap()),
        }
        value.is_some()
    });
    value.unwrap()
}

pub fn is_whole(placement: &Placement) -> bool {
    placement.leader.is_some() && placement.isr.len() == placement.replicas.len()
}

pub fn create(connection: &mut Connection, topic: &NewTopic) {
    insist(|| match connection.create_topic(topic) {
        Err(error) if error.code() == Some(ResponseError::TopicAlreadyExists) => Ok(()),
        result => result,
    });
}

pub fn reassign(connection: &mut Connection, place: Place, replicas: &[i32]) {
    let partition = ReassignablePartition::default()
        .with_partition_index(place.1)
        .with_replicas(Some(replicas.iter().copied().map(BrokerId).collect()));
    let topic = ReassignableTopic::default()
        .with_name(topic_name(place.0))
        .with_partitions(vec![partition]);
    let request = AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]);
    insist(|| {
        let (reply, action) = (connection.call(&request)?, || format!("move {place:?}"));
        Error::check(reply.error_code, reply.error_message.as_ref(), action)?;
        let result = &reply.responses[0].partitions[0];
        Error::check(result.error_code, result.error_message.as_ref(), action)
    });
}
