//! The APIs of consumer groups. Each checks what it can without the group, takes the rest to the
//! [coordinator](crate::groups), and shapes the answer for its version.

pub(super) mod consumer_group_describe;
pub(super) mod consumer_group_heartbeat;
pub(super) mod delete_groups;
pub(super) mod describe_groups;
pub(super) mod heartbeat;
pub(super) mod join_group;
pub(super) mod leave_group;
pub(super) mod list_groups;
pub(super) mod offset_commit;
pub(super) mod offset_delete;
pub(super) mod offset_fetch;
pub(super) mod sync_group;
pub(super) mod txn_offset_commit;

use std::collections::BTreeSet;

use dhara_net::budget::Permit;
use dhara_net::server::Socket;
use dhara_replication::metadata::Operation;
use futures_lite::FutureExt;
use futures_util::StreamExt;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::Request;
use crate::access::On;
use crate::api::cluster::Cluster;
use crate::groups::{self, Answer, Client, Denial, MAX_ID_BYTES};
use crate::shard::{Backoff, Visit};

/// Requests for other groups that may be open at once for one request.
const MAX_ASKED: usize = 64;

/// Who asks, with the memory that their request takes.
pub(super) struct Asker<'a> {
    pub visit: &'a Visit,
    pub socket: &'a Socket,
    pub request: Request,
    pub permit: Permit,
    pub backoff: Backoff,
}

impl Asker<'_> {
    fn version(&self) -> i16 {
        self.request.envelope.version
    }

    fn client(&self) -> Client {
        let id = &self.request.client_id;
        Client {
            id: String::from_utf8_lossy(&id[..id.len().min(MAX_ID_BYTES)])
                .into_owned()
                .into(),
            host: format!("/{}", self.socket.peer().ip().to_canonical()).into(),
        }
    }

    fn check(&self, operation: Operation, group: &str) -> Result<(), ResponseError> {
        self.visit.check(operation, On::Group(group))
    }

    /// Every request to a group goes through here or the next, which check the client's right to it.
    async fn ask(&self, group: &StrBytes, request: groups::Request) -> Answer {
        self.check(request.operation(), group)?;
        self.visit
            .submit_to_group(group, request, self.backoff)
            .await?
            .await
    }

    /// For a request that may wait for the group's other members, which can take minutes. It gives
    /// its memory back meanwhile, or a few rebalances would stop the shard from reading.
    async fn ask_patiently(self, group: StrBytes, request: groups::Request) -> Answer {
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
    async fn ask_each(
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

/// Offsets may also be kept under the empty id.
fn check_group_id(id: &str) -> Result<(), Denial> {
    (!id.is_empty())
        .then_some(())
        .ok_or(ResponseError::InvalidGroupId)?;
    check_id_length(id)
}

fn check_id_length(id: &str) -> Result<(), Denial> {
    let too_long = || {
        let message = format!("A group's id has at most {MAX_ID_BYTES} bytes.");
        Denial::new(ResponseError::InvalidGroupId, message)
    };
    (id.len() <= MAX_ID_BYTES)
        .then_some(())
        .ok_or_else(too_long)
}

fn check_lengths<'a>(names: impl IntoIterator<Item = &'a StrBytes>) -> Result<(), Denial> {
    let too_long = || {
        let message = format!("An id or a name is longer than {MAX_ID_BYTES} bytes.");
        Denial::new(ResponseError::InvalidRequest, message)
    };
    (names.into_iter().all(|name| name.len() <= MAX_ID_BYTES))
        .then_some(())
        .ok_or_else(too_long)
}

fn code_of<T>(answer: &Result<T, Denial>) -> i16 {
    answer
        .as_ref()
        .err()
        .map_or(0, |denial| denial.error.code())
}
