//! Raw requests of a transactional producer.

use dhara_net::client::Connection;
use dhara_storage::batch::{Builder, Codec};
use kafka_protocol::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use kafka_protocol::messages::*;

use crate::group_requests::Group;
use crate::requests::*;

#[derive(Clone, Debug)]
pub struct Transactor {
    pub name: TransactionalId,
    pub id: ProducerId,
    pub epoch: i16,
}

impl Transactor {
    pub fn unknown() -> Self {
        Self {
            name: TransactionalId("unknown".into()),
            id: ProducerId(1 << 40),
            epoch: 0,
        }
    }

    /// A new instance.
    pub fn start(client: &mut Connection, name: &str, timeout_ms: i32) -> Self {
        let name = TransactionalId(name.to_owned().into());
        let find = FindCoordinatorRequest::default()
            .with_key_type(1)
            .with_coordinator_keys(vec![name.0.clone()]);
        until("a coordinator", || {
            client.call(&find).unwrap().coordinators[0].error_code == 0
        });
        let init = InitProducerIdRequest::default().with_transactional_id(Some(name.clone()));
        let (init, mut reply) = (
            init.with_transaction_timeout_ms(timeout_ms),
            InitProducerIdResponse::default(),
        );
        until("a producer id", || {
            reply = client.call(&init).unwrap();
            outcome(reply.error_code, ())
                .inspect_err(|it| assert!(it.is_retriable(), "{it}"))
                .is_ok()
        });
        Self {
            name,
            id: reply.producer_id,
            epoch: reply.producer_epoch,
        }
    }

    pub fn add(
        &self,
        topic: &Topic,
        partitions: &[i32],
        version: i16,
    ) -> AddPartitionsToTxnRequest {
        let topics = vec![
            AddPartitionsToTxnTopic::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.into()),
        ];
        if version >= 4 {
            let own =
                AddPartitionsToTxnTransaction::default().with_transactional_id(self.name.clone());
            let own = own
                .with_producer_id(self.id)
                .with_producer_epoch(self.epoch)
                .with_topics(topics);
            return AddPartitionsToTxnRequest::default().with_transactions(vec![own]);
        }
        AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.name.clone())
            .with_v3_and_below_producer_id(self.id)
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(topics)
    }

    pub fn add_offsets(&self, group: &Group) -> AddOffsetsToTxnRequest {
        AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.name.clone())
            .with_producer_id(self.id)
            .with_producer_epoch(self.epoch)
            .with_group_id(group.0.clone())
    }

    /// One record for partition 0.
    pub fn produce(&self, topic: &Topic, sequence: i32, value: &[u8]) -> ProduceRequest {
        let mut builder = Builder::new(Codec::None);
        builder
            .producer(self.id.0, self.epoch, sequence)
            .transactional();
        let batch = builder.push(now_ms(), Some(b"key"), Some(value)).finish();
        topic
            .produce(&[(0, &batch)])
            .with_transactional_id(Some(self.name.clone()))
    }

    pub fn commit_offset(
        &self,
        group: &Group,
        topic: &Topic,
        offset: i64,
    ) -> TxnOffsetCommitRequest {
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default().with_name(topic.name.clone());
        TxnOffsetCommitRequest::default()
            .with_transactional_id(self.name.clone())
            .with_producer_id(self.id)
            .with_producer_epoch(self.epoch)
            .with_group_id(group.0.clone())
            .with_topics(vec![topic.with_partitions(vec![partition])])
    }

    pub fn end(&self, commits: bool) -> EndTxnRequest {
        EndTxnRequest::default()
            .with_transactional_id(self.name.clone())
            .with_producer_id(self.id)
            .with_producer_epoch(self.epoch)
            .with_committed(commits)
    }

    /// As an operator, in partition 0.
    pub fn abort_by_force(&self, topic: &Topic, coordinator_epoch: i32) -> WriteTxnMarkersRequest {
        let topic = WritableTxnMarkerTopic::default()
            .with_name(topic.name.clone())
            .with_partition_indexes(vec![0]);
        let marker = WritableTxnMarker::default()
            .with_producer_id(self.id)
            .with_producer_epoch(self.epoch);
        WriteTxnMarkersRequest::default().with_markers(vec![
            marker
                .with_coordinator_epoch(coordinator_epoch)
                .with_topics(vec![topic]),
        ])
    }

    pub fn describe(&self) -> DescribeTransactionsRequest {
        DescribeTransactionsRequest::default().with_transactional_ids(vec![self.name.clone()])
    }
}

/// The code for each partition.
pub fn added(reply: &AddPartitionsToTxnResponse) -> Vec<i16> {
    let batched = reply
        .results_by_transaction
        .iter()
        .flat_map(|it| &it.topic_results);
    let topics = batched.chain(&reply.results_by_topic_v3_and_below);
    topics
        .flat_map(|it| &it.results_by_partition)
        .map(|it| it.partition_error_code)
        .collect()
}

/// Of partition 0.
pub fn describe_producers(topic: &Topic) -> DescribeProducersRequest {
    let topic = TopicRequest::default()
        .with_name(topic.name.clone())
        .with_partition_indexes(vec![0]);
    DescribeProducersRequest::default().with_topics(vec![topic])
}
