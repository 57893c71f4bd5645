//! Live settings, and those among them that the controller obeys.

use super::*;

const MIN_ISR: &str = "min.insync.replicas";

#[test]
fn the_least_isr_is_the_topics_or_else_the_strictest_nodes() {
    for (factor, of_node, of_topic, expected) in [
        (2, None, None, 1),
        (3, None, None, 2),
        (3, Some(1), None, 1),
        (3, Some(3), None, 3),
        (3, Some(3), Some("1"), 1),
        (2, None, Some("5"), 2),
    ] {
        let mut cluster = Cluster::holding(&[1, 2, 3][..factor]);
        let mut stranger = profile(6);
        stranger.defaults.min_isr = of_node;
        cluster.register(stranger, None).unwrap();
        let topic = Resource::Topic(T.into());
        cluster.alter(topic, MIN_ISR, of_topic).unwrap();
        let case = (factor, of_node, of_topic);
        assert_eq!(cluster.partition().min_isr, expected, "{case:?}");
    }
}

#[test]
fn a_lower_least_isr_lets_commits_resume_so_nobody_else_is_whole() {
    let mut cluster = Cluster::holding(&[1, 2, 3]);
    cluster.propose(&[1]);
    cluster.expect(1, &[1], &[2, 3]);
    cluster.configure(MIN_ISR, "1");
    cluster.expect(1, &[1], &[]);
}

#[test]
fn unclean_elections_are_the_default_only_if_every_node_says_so() {
    let mut cluster = Cluster::of(2);
    let layout = Layout::Assigned(vec![vec![1, 2]]);
    cluster.create(T, layout).unwrap();
    cluster.propose(&[1]);
    let mut reckless = [cluster.next_run(1), cluster.next_run(2)];
    (reckless.iter_mut()).for_each(|it| it.defaults.unclean_election = true);
    let [first, second] = reckless;
    cluster.register(first, None).unwrap();
    cluster.set(&[1], Fenced);
    cluster.expect(NO_LEADER, &[], &[1]);
    cluster.register(second, None).unwrap();
    cluster.expect(2, &[2], &[]);
}

#[test]
fn a_nodes_setting_beats_the_clusters_until_it_is_removed() {
    let mut cluster = Cluster::of(2);
    let values =
        |it: &Cluster| [1, 2].map(|node| it.image.node_setting(node, "rate").unwrap().len());
    let (all, first) = (Resource::Node(None), Resource::Node(Some(1)));
    cluster.alter(all.clone(), "rate", Some("1")).unwrap();
    cluster.alter(first.clone(), "rate", Some("10")).unwrap();
    assert_eq!(values(&cluster), [2, 1]);
    cluster.alter(first, "rate", None).unwrap();
    assert_eq!(values(&cluster), [1, 1]);
    cluster.alter(all, "rate", None).unwrap();
    assert_eq!(cluster.image.override_bytes(), 0);
}

#[test]
fn a_setting_with_no_place_is_refused() {
    let mut cluster = Cluster::holding(&[1]);
    let huge = "x".repeat(MAX_OVERRIDE_BYTES);
    for (resource, name, value, expected) in [
        (Resource::Topic("other".into()), "a", "1", "No topic"),
        (Resource::Node(Some(9)), "a", "1", "Node 9 is not"),
        (Resource::Node(None), DRAIN_SETTING, "true", "one node"),
        (Resource::Topic(T.into()), "a", &huge, "shorter values"),
    ] {
        let result = cluster.unchanged(|it| it.alter(resource, name, Some(value)));
        let refusal = result.expect_err(expected);
        assert!(refusal.to_string().contains(expected), "{refusal}");
    }
}

#[test]
fn a_resource_changes_once_in_a_command_and_not_in_a_trial() {
    let set = |value: &str| (Resource::Node(None), vec![("a".into(), Some(value.into()))]);
    for (validate_only, expected) in [(true, None), (false, Some("1"))] {
        let mut cluster = Cluster::of(1);
        let Outcome::Each(results) = cluster.run(Command::AlterSettings {
            changes: vec![set("1"), set("2")],
            validate_only,
        }) else {
            panic!("refused")
        };
        assert!(matches!(results[..], [Ok(()), Err(Refusal::Invalid(_))]));
        assert_eq!(cluster.image.node_override(None, "a"), expected);
    }
}

#[test]
fn the_clusters_live_defaults_reach_every_partition_that_has_none_of_its_own() {
    let mut cluster = Cluster::holding(&[1, 2, 3]);
    let all = || Resource::Node(None);
    for (value, expected) in [(Some("3"), 3), (Some("1"), 1), (None, 2)] {
        cluster.alter(all(), MIN_ISR, value).unwrap();
        assert_eq!(cluster.partition().min_isr, expected, "{value:?}");
    }
    cluster.configure(MIN_ISR, "1");
    cluster.alter(all(), MIN_ISR, Some("3")).unwrap();
    assert_eq!(cluster.partition().min_isr, 1);

    cluster.propose(&[1]);
    cluster.set(&[1, 3], Fenced);
    cluster.expect(NO_LEADER, &[], &[1]);
    let unclean = "unclean.leader.election.enable";
    cluster.alter(all(), unclean, Some("true")).unwrap();
    cluster.expect(2, &[2], &[]);
}

#[test]
fn a_groups_settings_are_in_snapshots_and_its_name_takes_room() {
    let mut cluster = Cluster::of(1);
    let group = |name: &str| Resource::Group(name.into());
    cluster.alter(group("g"), "a", Some("1")).unwrap();
    assert_eq!(cluster.image.group_overrides("g")["a"], "1");
    let snapshot = cluster.image.to_records();
    assert_eq!(replay(Image::default(), &snapshot), cluster.image);

    let huge = group(&"g".repeat(MAX_OVERRIDE_BYTES));
    let result = cluster.unchanged(|it| it.alter(huge, "a", Some("1")));
    assert_eq!(result, Err(Refusal::OverridesTooLarge));
    cluster.alter(group("g"), "a", None).unwrap();
    assert_eq!(cluster.image.configured_groups().count(), 0);
    assert_eq!(cluster.image.override_bytes(), 0);
}

#[test]
fn a_change_that_expects_other_settings_is_refused() {
    let mut cluster = Cluster::holding(&[1]);
    let command = Command::AlterSettingsIf {
        alterations: vec![Alteration {
            resource: Resource::Topic(T.into()),
            expected: Some(Overrides::new()),
            changes: vec![("a".into(), Some("1".into()))],
        }],
        validate_only: false,
    };
    assert_eq!(only(cluster.run(command.clone())), Ok(()));
    let outcome = cluster.unchanged(|it| it.run(command));
    assert_eq!(only(outcome), Err(Refusal::SettingsChanged));
}
