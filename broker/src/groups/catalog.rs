//! The topics, as groups need to know them: what there is, and what is new since they last looked.

use std::sync::Arc;

use dhara_replication::metadata::{Acls, Image, Overrides, Topic};
use uuid::Uuid;

#[derive(Default)]
pub(super) struct Catalog {
    image: Arc<Image>,
    /// Rises when a topic comes, grows or goes, and when ACLs change.
    pub version: u64,
    /// Every topic with the version that brought it, in that order.
    arrivals: Vec<(u64, Uuid)>,
}

impl Catalog {
    /// Takes in metadata in which the topics in `changed` differ, and says whether any has gone.
    pub fn follow(&mut self, image: Arc<Image>, changed: &[Uuid]) -> bool {
        let mut has_lost = false;
        for &id in changed {
            let size = |image: &Image| image.topic_by_id(id).map(|topic| topic.partitions.len());
            let (before, after) = (size(&self.image), size(&image));
            if before != after {
                self.version += 1;
                self.arrivals
                    .extend(before.is_none().then_some((self.version, id)));
                has_lost |= after.is_none();
            }
        }
        if has_lost {
            self.arrivals
                .retain(|(_, id)| image.topic_by_id(*id).is_some());
        }
        self.version += u64::from(!self.acls().is_shared_with(&image.access().acls));
        self.image = image;
        has_lost
    }

    /// The settings that a group was given, which the same metadata has.
    pub fn settings_of(&self, group: &str) -> &Overrides {
        self.image.group_overrides(group)
    }

    pub fn acls(&self) -> &Acls {
        &self.image.access().acls
    }

    pub fn by_name(&self, name: &str) -> Option<&Topic> {
        self.image.topic_by_name(name).map(Arc::as_ref)
    }

    pub fn by_id(&self, id: Uuid) -> Option<&Topic> {
        self.image.topic_by_id(id).map(Arc::as_ref)
    }

    /// The topics that came after a version, each with its own.
    pub fn arrivals_after(&self, version: u64) -> impl Iterator<Item = (u64, &Topic)> {
        let first = self.arrivals.partition_point(|(at, _)| *at <= version);
        (self.arrivals[first..].iter()).filter_map(|(at, id)| Some((*at, self.by_id(*id)?)))
    }
}
