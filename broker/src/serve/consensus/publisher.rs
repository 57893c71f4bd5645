//! Takes images to the shards, and holds replies until the whole node shows what they answer for.
//!
//! An image takes two steps, each of which every shard must finish. Images that come meanwhile are
//! merged, so a busy shard is never more than two behind.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use dhara_replication::metadata::Image;
use uuid::Uuid;

pub enum Step<T> {
    /// For every shard, which then reports [`Publisher::handle_stepped`].
    Follow {
        image: Arc<Image>,
        changed: Vec<Uuid>,
    },
    /// The same.
    Show,
    Release(T),
}

struct Waiting<T> {
    image: Arc<Image>,
    changed: BTreeSet<Uuid>,
    held: VecDeque<T>,
}

pub struct Publisher<T> {
    shards: usize,
    /// Shards that have yet to finish the current step.
    stepping: usize,
    has_unshown_image: bool,
    /// What waits for the image that the shards have.
    held: VecDeque<T>,
    waiting: Option<Waiting<T>>,
}

impl<T> Publisher<T> {
    pub fn new(shards: usize) -> Self {
        Self {
            shards,
            stepping: 0,
            has_unshown_image: false,
            held: VecDeque::new(),
            waiting: None,
        }
    }

    pub fn publish(&mut self, image: Arc<Image>, changed: Vec<Uuid>) {
        let waiting = self.waiting.get_or_insert_with(|| Waiting {
            image: Arc::clone(&image),
            changed: BTreeSet::new(),
            held: VecDeque::new(),
        });
        waiting.image = image;
        waiting.changed.extend(changed);
    }

    /// Releases `item` once every image so far is shown.
    pub fn hold(&mut self, item: T) {
        match &mut self.waiting {
            Some(waiting) => waiting.held.push_back(item),
            None => self.held.push_back(item),
        }
    }

    pub fn handle_stepped(&mut self) {
        self.stepping -= 1;
    }

    pub fn next_step(&mut self) -> Option<Step<T>> {
        if self.stepping > 0 {
            return None;
        }
        if std::mem::take(&mut self.has_unshown_image) {
            self.stepping = self.shards;
            return Some(Step::Show);
        }
        if let Some(item) = self.held.pop_front() {
            return Some(Step::Release(item));
        }
        let waiting = self.waiting.take()?;
        (self.stepping, self.has_unshown_image) = (self.shards, true);
        self.held = waiting.held;
        Some(Step::Follow {
            image: waiting.image,
            changed: Vec::from_iter(waiting.changed),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steps(publisher: &mut Publisher<&str>) -> Vec<String> {
        let name = |step| match step {
            Step::Follow { changed, .. } => format!("follow {}", changed.len()),
            Step::Show => "show".into(),
            Step::Release(item) => String::from(item),
        };
        std::iter::from_fn(|| publisher.next_step().map(name)).collect()
    }

    #[test]
    fn images_behind_a_busy_shard_are_merged_and_replies_follow_their_images() {
        let (mut publisher, id) = (Publisher::new(2), Uuid::from_u128);
        publisher.publish(Arc::default(), vec![id(1)]);
        publisher.hold("a");
        assert_eq!(steps(&mut publisher), ["follow 1"]);
        for (changed, reply) in [([1, 2], "b"), ([2, 3], "c")] {
            publisher.publish(Arc::default(), changed.map(id).into());
            publisher.hold(reply);
        }
        for expected in [&["show"][..], &["a", "follow 3"], &["show"], &["b", "c"]] {
            publisher.handle_stepped();
            assert!(steps(&mut publisher).is_empty());
            publisher.handle_stepped();
            assert_eq!(steps(&mut publisher), expected);
        }
        publisher.hold("d");
        assert_eq!(steps(&mut publisher), ["d"]);
    }
}
