//! Byte-rate quotas. All connections that fall under one draw on one bucket, whatever their shard.
//!
//! A bucket is one number: the time until which its traffic is paid for. A request is served at once
//! and moves that on, and its connection then waits until that time.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use dhara_replication::metadata::{QuotaEntity, Quotas, Subject, Traffic};

const SECOND_NS: u64 = 1_000_000_000;
const MILLISECOND_NS: u64 = 1_000_000;
/// The unused time that a bucket saves up.
const BURST_NS: u64 = SECOND_NS / 2;
/// Buckets that are in debt and have no connection. The debts of further ones are forgiven.
const MAX_ORPHANS: usize = 4096;
const MIN_SWEEP: usize = 256;

/// Whom a bucket is for. A new rate is a new bucket, so a raised quota owes nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Share {
    user: Option<Arc<str>>,
    client: Option<Arc<str>>,
    traffic: Traffic,
    bytes_per_second: u64,
}

impl Share {
    /// By the most specific quota that applies, in Kafka's order.
    pub fn of(quotas: &Quotas, user: &str, client: &str, traffic: Traffic) -> Option<Self> {
        let choices = |name: &Arc<str>| {
            [
                Subject::Named(Arc::clone(name)),
                Subject::Default,
                Subject::Absent,
            ]
        };
        let (user_name, client_name) = (user.into(), client.into());
        let pair = |user: Subject| {
            choices(&client_name).map(|client| QuotaEntity {
                user: user.clone(),
                client,
            })
        };
        choices(&user_name)
            .into_iter()
            .flat_map(pair)
            .find_map(|entity| {
                Some(Self {
                    user: (entity.user != Subject::Absent).then(|| Arc::clone(&user_name)),
                    client: (entity.client != Subject::Absent).then(|| Arc::clone(&client_name)),
                    traffic,
                    bytes_per_second: *quotas.get(&(entity, traffic))?,
                })
            })
    }
}

pub struct Bucket {
    bytes_per_second: u64,
    /// With [`BURST_NS`] added, so that a bucket is full at time 0.
    paid_until_ns: AtomicU64,
}

impl Bucket {
    /// Gives the time for which the connection must now wait.
    pub fn charge(&self, bytes: usize, now_ms: u64) -> u64 {
        let now_ns = now_ms * MILLISECOND_NS;
        let cost_ns = (bytes as u64 * SECOND_NS).div_ceil(self.bytes_per_second.max(1));
        let pay = |paid_ns: u64| paid_ns.max(now_ns).saturating_add(cost_ns);
        let before_ns = self
            .paid_until_ns
            .update(Ordering::Relaxed, Ordering::Relaxed, pay);
        pay(before_ns).saturating_sub(now_ns + BURST_NS) / MILLISECOND_NS
    }

    /// The most that a fetch should return, so that a consumer's pauses are short.
    pub fn portion_bytes(&self) -> usize {
        (self.bytes_per_second / 4).max(1) as usize
    }
}

/// A node's buckets. One outlives its connections until it is full, so connecting again clears no debt.
#[derive(Default)]
pub struct Buckets {
    /// By a keyed hash of their share, whose names may be long.
    all: HashMap<u64, Arc<Bucket>>,
    hasher: RandomState,
    sweep_at: usize,
}

impl Buckets {
    pub fn of(&mut self, share: &Share, now_ms: u64) -> Arc<Bucket> {
        if self.all.len() >= self.sweep_at {
            self.sweep(now_ms * MILLISECOND_NS);
        }
        let new = || {
            Arc::new(Bucket {
                bytes_per_second: share.bytes_per_second,
                paid_until_ns: AtomicU64::new(0),
            })
        };
        Arc::clone(
            self.all
                .entry(self.hasher.hash_one(share))
                .or_insert_with(new),
        )
    }

    fn sweep(&mut self, now_ns: u64) {
        let mut orphans = 0;
        self.all.retain(|_, bucket| {
            let is_orphan = Arc::strong_count(bucket) == 1;
            let owes = bucket.paid_until_ns.load(Ordering::Relaxed) > now_ns;
            orphans += usize::from(is_orphan && owes);
            !is_orphan || (owes && orphans <= MAX_ORPHANS)
        });
        self.sweep_at = MIN_SWEEP.max(2 * self.all.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `*` is the default, and nothing is absent.
    fn quotas(entities: &[(&str, &str)]) -> Quotas {
        let subject = |name: &str| match name {
            "" => Subject::Absent,
            "*" => Subject::Default,
            _ => Subject::Named(name.into()),
        };
        let key = |(user, client): &(&str, &str)| QuotaEntity {
            user: subject(user),
            client: subject(client),
        };
        entities
            .iter()
            .map(|it| (key(it), Traffic::Produce))
            .zip(1000u64..)
            .collect()
    }

    #[test]
    fn the_most_specific_quota_applies_and_says_who_shares_it() {
        let order = [
            ("u", "c"),
            ("u", "*"),
            ("u", ""),
            ("*", "c"),
            ("*", "*"),
            ("*", ""),
            ("", "c"),
            ("", "*"),
        ];
        for (first, (user, client)) in order.into_iter().enumerate() {
            let quotas = quotas(&order[first..]);
            let share = Share::of(&quotas, "u", "c", Traffic::Produce).unwrap();
            assert_eq!(share.bytes_per_second, 1000);
            assert_eq!(
                (share.user.is_none(), share.client.is_none()),
                (user.is_empty(), client.is_empty())
            );
            assert_eq!(Share::of(&quotas, "u", "c", Traffic::Fetch), None);
        }
    }

    #[test]
    fn connections_that_wait_as_told_get_the_rate_between_them() {
        let share = Share::of(&quotas(&[("u", "")]), "u", "", Traffic::Produce).unwrap();
        for connections in [1, 7] {
            let (mut buckets, mut due_ms, mut sent) = (Buckets::default(), vec![0; connections], 0);
            while let Some(next) = due_ms.iter_mut().min().filter(|ms| **ms < 100_000) {
                *next += 1 + buckets.of(&share, *next).charge(90, *next);
                sent += 90;
            }
            assert!((100_000..101_500).contains(&sent), "{sent}");
        }
    }

    #[test]
    fn clients_that_keep_changing_their_id_take_bounded_memory() {
        let (quotas, mut buckets) = (quotas(&[("", "*")]), Buckets::default());
        let share = |id: usize| Share::of(&quotas, "u", &id.to_string(), Traffic::Produce).unwrap();
        let held = buckets.of(&share(0), 0);
        for id in 1..50_000 {
            assert_eq!(buckets.of(&share(id), 0).charge(600, 0), 100);
        }
        assert!(buckets.all.len() <= 2 * (MAX_ORPHANS + 1));
        assert!(Arc::ptr_eq(&held, &buckets.of(&share(0), 0)));
    }
}
