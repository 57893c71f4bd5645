//! Cuts each topic into runs, one for each subscriber in order.

use uuid::Uuid;

use crate::groups::record::Assignment;

pub(super) fn assign(
    topics: &[(Uuid, usize)],
    members: usize,
    subscribers: &[Vec<usize>],
) -> Vec<Assignment> {
    let mut assignments = vec![Assignment::new(); members];
    for (&(id, size), subscribers) in topics.iter().zip(subscribers) {
        let mut partitions = (0..size as i32).map(|partition| (id, partition));
        for (place, member) in subscribers.iter().enumerate() {
            let share = size / subscribers.len() + usize::from(place < size % subscribers.len());
            assignments[*member].extend(partitions.by_ref().take(share));
        }
    }
    assignments
}
