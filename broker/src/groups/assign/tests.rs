use fastrand::Rng;

use super::*;

fn topics(sizes: impl IntoIterator<Item = usize>) -> Vec<(Uuid, usize)> {
    (1..).map(Uuid::from_u128).zip(sizes).collect()
}

fn assign(
    assignor: Assignor,
    topics: &[(Uuid, usize)],
    subscriptions: &[Vec<usize>],
    previous: &[Assignment],
) -> Vec<Assignment> {
    let (none, names) = (
        Assignment::new(),
        Vec::from_iter((0..100).map(|it| format!("{it:03}"))),
    );
    let members = subscriptions
        .iter()
        .enumerate()
        .map(|(at, topics)| Subscriber {
            name: &names[at],
            topics: topics[..].into(),
            previous: previous.get(at).unwrap_or(&none),
        });
    let assignments = assignor.assign(topics, &Vec::from_iter(members));
    for (topic, &(id, size)) in topics.iter().enumerate() {
        let is_read = subscriptions.iter().any(|it| it.contains(&topic));
        for partition in 0..size as i32 {
            let owners =
                (0..assignments.len()).filter(|it| assignments[*it].contains(&(id, partition)));
            let subscribed = Vec::from_iter(owners.map(|it| subscriptions[it].contains(&topic)));
            assert_eq!(
                subscribed,
                vec![true; is_read.into()],
                "{topic}-{partition}"
            );
        }
    }
    assignments
}

#[test]
fn range_splits_equal_topics_alike() {
    let assigned = assign(Assignor::Range, &topics([5, 5]), &vec![vec![0, 1]; 3], &[]);
    let numbers = assigned
        .iter()
        .map(|it| Vec::from_iter(it.iter().map(|(_, number)| *number)));
    assert_eq!(
        Vec::from_iter(numbers),
        [&[0, 1, 0, 1][..], &[2, 3, 2, 3], &[4, 4]]
    );
}

#[test]
fn uniform_is_even_with_the_fewest_moves() {
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let topics = topics((0..random.usize(1..5)).map(|_| random.usize(1..30)));
        let total: usize = topics.iter().map(|(_, size)| size).sum();
        let mut previous: Vec<Assignment> = Vec::new();
        for _ in 0..6 {
            random.shuffle(&mut previous);
            previous.resize(random.usize(1..12), Assignment::new());
            let (count, all) = (previous.len(), Vec::from_iter(0..topics.len()));
            let next = assign(Assignor::Uniform, &topics, &vec![all; count], &previous);
            let even = total / count..=total.div_ceil(count);
            assert!(
                next.iter().all(|it| even.contains(&it.len())),
                "seed {seed}"
            );

            let mut sizes = Vec::from_iter(previous.iter().map(Assignment::len));
            sizes.sort_by(|a, b| b.cmp(a));
            let share = |place| total / count + usize::from(place < total % count);
            let most: usize = (0..count).map(|place| sizes[place].min(share(place))).sum();
            let kept = previous
                .iter()
                .zip(&next)
                .map(|(a, b)| a.intersection(b).count());
            assert_eq!(kept.sum::<usize>(), most, "seed {seed}");
            previous = next;
        }
    }
}

#[test]
fn uniform_leaves_no_move_that_would_narrow_a_gap() {
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let topics = topics((0..random.usize(1..6)).map(|_| random.usize(1..20)));
        let mut previous = Vec::new();
        for _ in 0..4 {
            let count = random.usize(1..8);
            let subscription = |_| Vec::from_iter((0..topics.len()).filter(|_| random.bool()));
            let subscriptions = Vec::from_iter((0..count).map(subscription));
            assign(Assignor::Range, &topics, &subscriptions, &previous);
            let next = assign(Assignor::Uniform, &topics, &subscriptions, &previous);
            for (poor, wanted) in next.iter().zip(&subscriptions) {
                let rich = next.iter().filter(|rich| rich.len() >= poor.len() + 2);
                let is_wanted = |id| wanted.iter().any(|topic| topics[*topic].0 == id);
                assert!(!rich.flatten().any(|(id, _)| is_wanted(*id)), "seed {seed}");
            }
            assert_eq!(
                assign(Assignor::Uniform, &topics, &subscriptions, &next),
                next
            );
            previous = next;
        }
    }
}
