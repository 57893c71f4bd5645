//! Creating, growing and deleting topics.

use super::*;

fn forget(cluster: &mut Cluster, node: i32, topic: Uuid) {
    let topics = vec![topic];
    cluster.run(Command::ForgetTopics { node, topics });
}

#[test]
fn each_topic_of_a_command_gets_its_own_answer_and_a_trial_changes_nothing() {
    let topics = ["a.b", "a.b", "a_b", "a b", "c"].map(|name| NewTopic {
        name: name.into(),
        layout: counts(2, 1),
        overrides: Overrides::new(),
    });
    for (validate_only, created) in [(true, 0), (false, 2)] {
        let mut cluster = Cluster::of(1);
        let Outcome::CreatedTopics(results) = cluster.run(Command::CreateTopics {
            topics: topics.to_vec(),
            validate_only,
        }) else {
            panic!("refused")
        };
        assert_eq!(
            Vec::from_iter(results.into_iter().map(|it| it.map(|it| it.partitions))),
            [
                Ok(2),
                Err(Refusal::TopicExists("a.b".into())),
                Err(Refusal::NameCollision("a.b".into())),
                Err(Refusal::InvalidName(NameFault::BadCharacter)),
                Ok(2),
            ]
        );
        assert_eq!(cluster.image.topics().count(), created);
    }
}

#[test]
fn a_name_is_free_once_its_topic_is_deleted() {
    let mut cluster = Cluster::of(1);
    cluster.create("a.b", counts(1, 1)).unwrap();
    let old = cluster.topic("a.b").id;
    let by_id = Command::DeleteTopics(vec![TopicRef::Id(old)]);
    assert_eq!(only(cluster.run(by_id.clone())), Ok(()));
    assert_eq!(cluster.delete("a.b"), Err(Refusal::UnknownTopicName));
    cluster.create("a_b", counts(1, 1)).unwrap();
    assert_eq!(only(cluster.run(by_id)), Err(Refusal::UnknownTopicId));
    assert!(cluster.image.is_deleted(old));
}

#[test]
fn a_tombstone_stays_until_no_node_can_have_the_files() {
    let mut cluster = Cluster::holding(&[1, 2]);
    let id = cluster.topic(T).id;
    cluster.delete(T).unwrap();
    assert_eq!(cluster.tally(Image::replica_count), [0; 5]);
    assert_eq!(cluster.tally(Image::deleted_replica_count), [1, 1, 0, 0, 0]);

    forget(&mut cluster, 1, id);
    cluster.unchanged(|it| forget(it, 1, id));
    cluster.restart_wiped(2);
    cluster.set(&[3, 4], Fenced);
    cluster.unregister(3).unwrap();
    cluster.restart_after_crash(5);
    assert_eq!(cluster.image.tombstone(id).unwrap().holders[..], [2, 4, 5]);
    forget(&mut cluster, 2, id);
    forget(&mut cluster, 4, id);
    forget(&mut cluster, 5, id);
    assert_eq!(cluster.image.tombstone_count(), 0);
}

#[test]
fn new_topics_wait_while_a_running_node_has_much_left_to_delete() {
    let profiles = [1, 2].map(|id| Profile {
        max_partitions: 8,
        ..profile(id)
    });
    let mut cluster = Cluster::with(0, profiles);
    cluster.create(T, counts(3, 2)).unwrap();
    let id = cluster.topic(T).id;
    cluster.delete(T).unwrap();
    forget(&mut cluster, 1, id);
    assert_eq!(cluster.create(T, counts(1, 1)), Err(Refusal::StillDeleting));
    cluster.set(&[2], Fenced);
    assert_eq!(cluster.create(T, counts(1, 1)), Ok(()));
}

#[test]
fn new_partitions_follow_the_old_ones_with_their_factor_and_settings() {
    let mut cluster = Cluster::holding(&[1, 2]);
    cluster.configure("min.insync.replicas", "2");
    cluster.reassign(Some(&[1, 3])).unwrap();
    let first = cluster.partition().clone();
    cluster.grow(2, None).unwrap();
    cluster.grow(3, Some(vec![vec![5, 4]])).unwrap();
    let [old, placed, assigned] = &cluster.topic(T).partitions[..] else {
        panic!("not three partitions")
    };
    assert_eq!(*old, first);
    assert_eq!((placed.isr.len(), placed.min_isr), (2, 2));
    assert_eq!(assigned.replicas[..], [5, 4]);
    assert_eq!((placed.pinned, assigned.pinned), (false, true));
}

#[test]
fn growth_that_makes_no_sense_is_refused() {
    let mut cluster = Cluster::holding(&[1, 2]);
    for (total, assigned, expected) in [
        (1, None, "cannot grow to 1"),
        (-1, None, "cannot grow to -1"),
        (i32::MAX, None, "at most 10000"),
        (3, Some(vec![vec![1, 2]]), "adds 2 partitions"),
        (2, Some(vec![vec![1]]), "other partitions have 2"),
    ] {
        let result = cluster.unchanged(|it| it.grow(total, assigned));
        let refusal = result.expect_err(expected);
        assert!(refusal.to_string().contains(expected), "{refusal}");
    }
    assert_eq!(Cluster::of(1).grow(2, None), Err(Refusal::UnknownTopicName));
}

#[test]
fn a_topic_grows_once_in_a_command_and_not_in_a_trial() {
    let topics = [2, 3].map(|total| MorePartitions {
        name: T.into(),
        total,
        assigned: None,
    });
    for (validate_only, partitions) in [(true, 1), (false, 2)] {
        let mut cluster = Cluster::holding(&[1]);
        let Outcome::Each(results) = cluster.run(Command::CreatePartitions {
            topics: topics.to_vec(),
            validate_only,
        }) else {
            panic!("refused")
        };
        assert!(matches!(results[..], [Ok(()), Err(Refusal::Invalid(_))]));
        assert_eq!(cluster.topic(T).partitions.len(), partitions);
    }
}
