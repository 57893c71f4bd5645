//! Splits a request's partitions by owner, so that each owner gets one message, and puts the
//! answers back in the request's order.

use std::task::{Context, Poll, ready};

use futures_lite::FutureExt;
use smallvec::SmallVec;

use crate::shard::calls::Answer;

/// Items on their way to their owners.
pub struct Scatter<T> {
    groups: SmallVec<[Group<T>; 2]>,
    expected: usize,
}

struct Group<T> {
    owner: usize,
    places: Vec<usize>,
    items: Vec<T>,
}

/// Owners' answers on their way back.
pub struct Gather<R>(SmallVec<[Asked<R>; 2]>);

impl<R> Default for Gather<R> {
    fn default() -> Self {
        Self(SmallVec::new())
    }
}

/// One owner's places, and its answers for them.
type Asked<R> = (Vec<usize>, Answer<Vec<R>>);

impl<T> Scatter<T> {
    /// For about `items` items over `shards` owners.
    pub fn new(items: usize, shards: usize) -> Self {
        Self {
            groups: SmallVec::new(),
            expected: items.div_ceil(shards),
        }
    }

    /// Adds an item, whose answer will come back with `place`.
    pub fn push(&mut self, owner: usize, place: usize, item: T) {
        let at = (self
            .groups
            .binary_search_by_key(&owner, |group| group.owner))
        .unwrap_or_else(|at| {
            let (places, items) = (
                Vec::with_capacity(self.expected),
                Vec::with_capacity(self.expected),
            );
            self.groups.insert(
                at,
                Group {
                    owner,
                    places,
                    items,
                },
            );
            at
        });
        self.groups[at].places.push(place);
        self.groups[at].items.push(item);
    }

    /// Each owner with its items.
    pub fn groups(self) -> impl Iterator<Item = (usize, Vec<T>)> {
        self.groups
            .into_iter()
            .map(|group| (group.owner, group.items))
    }

    /// Asks each owner, who answers for each of its items in order.
    pub fn send<R>(self, mut ask: impl FnMut(usize, Vec<T>) -> Answer<Vec<R>>) -> Gather<R> {
        let asked = |group: Group<T>| (group.places, ask(group.owner, group.items));
        Gather(self.groups.into_iter().map(asked).collect())
    }
}

impl<R: 'static> Gather<R> {
    /// Waits for these answers too.
    pub fn add(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    /// Gives each answer that has come to `take`, with its place, and is ready after the last.
    pub fn poll(&mut self, cx: &mut Context<'_>, mut take: impl FnMut(usize, R)) -> Poll<()> {
        while let Some((_, answer)) = self.0.last_mut() {
            let answers = ready!(answer.poll(cx));
            let (places, _) = self.0.pop().expect("just seen");
            assert_eq!(places.len(), answers.len());
            (places.into_iter().zip(answers)).for_each(|(place, answer)| take(place, answer));
        }
        Poll::Ready(())
    }

    pub async fn each(mut self, mut take: impl FnMut(usize, R)) {
        std::future::poll_fn(|cx| self.poll(cx, &mut take)).await;
    }
}
