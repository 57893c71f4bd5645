//! The assignors of the new protocol. Each gives every partition of a subscribed topic to exactly
//! one of that topic's subscribers.

mod range;
#[cfg(test)]
mod tests;
mod uniform;

use std::rc::Rc;

use uuid::Uuid;

use super::record::Assignment;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignor {
    /// Even shares, with as few moves as it can.
    Uniform,
    /// Topics of equal size are split alike, so that a member gets the same partitions of each.
    Range,
}

pub(super) struct Subscriber<'a> {
    /// What it is sorted by. A static member's stays when the member is replaced.
    pub name: &'a str,
    /// Places in the list of topics, ascending.
    pub topics: Rc<[usize]>,
    pub previous: &'a Assignment,
}

impl Assignor {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Uniform, Self::Range]
            .into_iter()
            .find(|it| it.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    /// An assignment for each of `members`. `topics` are ascending by id, each with its size.
    pub(super) fn assign(
        self,
        topics: &[(Uuid, usize)],
        members: &[Subscriber],
    ) -> Vec<Assignment> {
        let mut subscribers = vec![Vec::new(); topics.len()];
        let mut order = Vec::from_iter(0..members.len());
        order.sort_by_key(|member| members[*member].name);
        for member in order {
            (members[member].topics.iter()).for_each(|topic| subscribers[*topic].push(member));
        }
        match self {
            Self::Uniform => uniform::assign(topics, members, &subscribers),
            Self::Range => range::assign(topics, members.len(), &subscribers),
        }
    }
}
