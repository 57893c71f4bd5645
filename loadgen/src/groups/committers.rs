//! Groups of one member each, which commit as fast as they are answered, free of I/O.

use anyhow::{Result, ensure};
use dhara_net::client::Error;
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::member::{Member, Terms};
use crate::clock::Time;
use crate::driver::Callers;
use crate::exchange::{Answer, Ask};
use crate::ledger::Latencies;

/// Each group counts from its own multiple of this, so that none can pass with another's offset.
const OFFSETS_APART: i64 = 1 << 40;

pub struct Committer {
    pub member: Member,
    next_offset: i64,
    acknowledged: Option<i64>,
    sent_at: Time,
}

pub struct Committers {
    pub groups: Vec<Committer>,
    pub is_committing: bool,
    /// Of every acknowledged commit.
    pub latency: Latencies,
}

impl Committers {
    /// Each member is joining its group.
    pub fn new(groups: Vec<Terms>, now: Time, random: &mut fastrand::Rng) -> Self {
        let groups = groups.into_iter().zip(0..).map(|(terms, index)| {
            let mut member = Member::new(terms);
            member.join(now, random);
            Committer {
                member,
                next_offset: index * OFFSETS_APART,
                acknowledged: None,
                sent_at: now,
            }
        });
        Self {
            groups: groups.collect(),
            is_committing: false,
            latency: Latencies::default(),
        }
    }
}

impl Committer {
    /// Checks what the coordinator holds for each partition.
    pub fn verify(&self, stored: &[Option<i64>]) -> Result<()> {
        let show = |offset: Option<i64>| offset.map_or("none".to_owned(), |it| it.to_string());
        for (partition, &offset) in stored.iter().enumerate() {
            ensure!(
                offset == self.acknowledged,
                "the offset of group {} for partition {partition} is {}, but the last that was \
                 acknowledged is {}",
                self.member.terms.group.as_str(),
                show(offset),
                show(self.acknowledged)
            );
        }
        Ok(())
    }

    fn commit(&self) -> OffsetCommitRequest {
        let owned = self.member.owned.iter();
        (self.member).commit(owned.map(|&partition| (partition, self.next_offset)))
    }

    fn handle_committed(&mut self, reply: &OffsetCommitResponse) -> Result<()> {
        let group = self.member.terms.group.as_str();
        let mut answered = 0;
        for answer in reply.topics.iter().flat_map(|topic| &topic.partitions) {
            Error::check(answer.error_code, None, || {
                format!("commit for group {group}")
            })?;
            answered += 1;
        }
        ensure!(
            answered == self.member.owned.len(),
            "the answer to a commit for group {group} has the wrong number of partitions"
        );
        self.acknowledged = Some(self.next_offset);
        self.next_offset += 1;
        Ok(())
    }
}

impl Callers for Committers {
    fn due(&self, caller: usize) -> Option<Time> {
        let member = &self.groups[caller].member;
        if self.is_committing && member.is_consuming() {
            return Some(Time(0));
        }
        member.due
    }

    fn ask(&mut self, caller: usize, now: Time) -> Ask {
        let group = &mut self.groups[caller];
        if group.member.due.is_some_and(|due| due <= now) {
            return group.member.ask();
        }
        group.sent_at = now;
        Ask::OffsetCommit(group.commit())
    }

    fn handle_answer(&mut self, caller: usize, now: Time, answer: Answer) -> Result<()> {
        let group = &mut self.groups[caller];
        let Answer::OffsetCommit(reply) = &answer else {
            return group.member.handle_answer(now, answer);
        };
        group.handle_committed(reply)?;
        self.latency.record(group.sent_at, now);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::ResponseError;
    use kafka_protocol::messages::offset_commit_response::{
        OffsetCommitResponsePartition, OffsetCommitResponseTopic,
    };

    use super::*;
    use crate::groups::member::Protocol;
    use crate::groups::member::tests::{beat, ms, terms};

    /// One group, whose next heartbeat is due at five seconds.
    fn committing() -> Committers {
        let random = &mut fastrand::Rng::with_seed(1);
        let mut all = Committers::new(vec![terms(Protocol::Consumer)], ms(0), random);
        all.handle_answer(0, ms(0), beat(3, Some(&[0]))).unwrap();
        all.handle_answer(0, ms(0), beat(3, None)).unwrap();
        assert_eq!(all.due(0), Some(ms(5000)));
        all.is_committing = true;
        all
    }

    fn committed(codes: &[i16]) -> Answer {
        let partitions = (codes.iter())
            .map(|&code| OffsetCommitResponsePartition::default().with_error_code(code));
        let topic = OffsetCommitResponseTopic::default().with_partitions(partitions.collect());
        Answer::OffsetCommit(OffsetCommitResponse::default().with_topics(vec![topic]))
    }

    #[test]
    fn commits_count_up_and_make_way_for_heartbeats_which_are_not_counted() {
        let mut all = committing();
        for offset in [0, 1] {
            let Ask::OffsetCommit(request) = all.ask(0, ms(1)) else {
                panic!("it does not commit");
            };
            assert_eq!(request.generation_id_or_member_epoch, 3);
            assert_eq!(request.topics[0].partitions[0].committed_offset, offset);
            all.handle_answer(0, ms(2), committed(&[0])).unwrap();
        }
        let at_five_seconds = all.ask(0, ms(5000));
        assert!(matches!(at_five_seconds, Ask::ConsumerGroupHeartbeat(_)));
        all.handle_answer(0, ms(5001), beat(3, None)).unwrap();
        assert_eq!(all.latency.0.len(), 2);

        let passes = |stored| all.groups[0].verify(&[stored]).is_ok();
        assert_eq!([Some(1), Some(0), None].map(passes), [true, false, false]);
    }

    #[test]
    fn a_commit_that_is_refused_or_left_out_is_a_failure() {
        let stale = ResponseError::StaleMemberEpoch.code();
        for (codes, expected) in [(&[stale][..], "STALE_MEMBER_EPOCH"), (&[], "wrong number")] {
            let outcome = committing().handle_answer(0, ms(1), committed(codes));
            let error = outcome.unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
