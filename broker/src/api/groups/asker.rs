//! Takes a client's request to a group's coordinator, if the client has the right.

use std::collections::BTreeSet;

use dhara_net::budget::Permit;
use dhara_net::server::Socket;
use dhara_replication::metadata::Operation;
use futures_lite::FutureExt;
use futures_util::StreamExt;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::check_group_id;
use crate::access::On;
use crate::api::Request;
use crate::api::cluster::Cluster;
use crate::groups::{self, Answer, Client, Denial, MAX_ID_BYTES};
use crate::shard::{Backoff, Visit};

/// Requests for other groups that may be open at once for one request.
const MAX_ASKED: usize = 64;

/// Who asks, with the memory that their request takes.
pub(in crate::api) struct Asker<'a> {
    pub visit: &'a Visit,
    pub socket: &'a Socket,
    pub request: Request,
    pub permit: Permit,
    pub backoff: Backoff,
}

impl Asker<'_> {
    pub(super) fn version(&self) -> i16 {
        self.request.envelope.version
    }

    pub(super) fn client(&self) -> Client {
        let id = &self.request.client_id;
        Client {
            id: String::from_utf8_lossy(&id[..id.len().min(MAX_ID_BYTES)])
                .into_owned()
                .into(),
            host: format!("/{}", self.socket.peer().ip().to_canonical()).into(),
        }
    }

    pub(super) fn check(&self, operation: Operation, group: &str) -> Result<(), ResponseError> {
        self.visit.check(operation, On::Group(group))
    }

    /// For a request that the empty id will not do for. The client's right comes first, as in Kafka.
    pub(super) fn check_named(&self, operation: Operation, group: &str) -> Result<(), Denial> {
        self.check(operation, group)?;
        check_group_id(group)
    }

    /// Every request to a group goes through here or the next, which check the client's right to it.
    pub(super) async fn ask(&self, group: &StrBytes, request: groups::Request) -> Answer {
        self.check(request.operation(), group)?;
        self.visit
            .submit_to_group(group, request, self.backoff)
            .await?
            .await
    }

    /// For a request that may wait for the group's other members, which can take minutes. It gives
    /// its memory back meanwhile, or a few rebalances would stop the shard from reading.
    pub(super) async fn ask_patiently(self, group: StrBytes, request: groups::Request) -> Answer {
        self.check(request.operation(), &group)?;
        let answer = self
            .visit
            .submit_to_group(&group, request, self.backoff)
            .await?;
        drop((group, self.request, self.permit));
        let hung_up = async {
            self.socket.hung_up().await;
            Err(ResponseError::NotCoordinator.into())
        };
        answer.or(hung_up).await
    }

    /// Asks each group once, however often it is named, since a small request could otherwise have
    /// a reply of any size.
    pub(super) async fn ask_each(
        &self,
        requests: impl Iterator<Item = (StrBytes, groups::Request)>,
    ) -> Vec<(StrBytes, Answer)> {
        let mut seen = BTreeSet::new();
        let requests = requests.filter(|(group, _)| seen.insert(group.clone()));
        let asked = requests.map(async |(group, request)| {
            let answer = self.ask(&group, request).await;
            (group, answer)
        });
        let mut answers = Vec::new();
        let mut asked = std::pin::pin!(futures_util::stream::iter(asked).buffered(MAX_ASKED));
        while let Some(answer) = asked.next().await {
            answers.push(answer);
            crate::executor::yield_if_needed().await;
        }
        answers
    }
}
