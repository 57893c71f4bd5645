//! Logs with a flipped bit, or with files missing.

use dhara_storage::LogKey;

use super::*;

const BLOCK_BYTES: usize = 4096;

fn log_name(folder: &MemoryFolder) -> String {
    let names = folder.disk().names();
    names.into_iter().rfind(|it| it.ends_with(".raft")).unwrap()
}

/// The blocks that begin the header or a frame of the current generation.
fn vital_blocks(folder: &MemoryFolder) -> Vec<usize> {
    let name = log_name(folder);
    let generation: u64 = name.strip_suffix(".raft").unwrap().parse().unwrap();
    let mut disk = folder.disk();
    let blocks = disk.bytes(&name).chunks(BLOCK_BYTES).enumerate().skip(3);
    let frames = blocks.filter(|(_, block)| block.starts_with(&generation.to_le_bytes()));
    [0].into_iter().chain(frames.map(|it| it.0)).collect()
}

fn flip(folder: &MemoryFolder, block: usize) {
    let name = log_name(folder);
    let byte = if block == 0 { 3 } else { 40 };
    folder.disk().bytes(&name)[block * BLOCK_BYTES + byte] ^= 4;
}

#[test]
fn a_node_of_a_cluster_gets_its_metadata_back_under_a_new_id_and_stays_a_whole_replica() {
    let mut cluster = Cluster::formed(0, 4, 3);
    for (round, host) in [1, 2, 3, 4, 1, 2, 3, 4].into_iter().enumerate() {
        let name = format!("t{round}");
        let layout = Layout::Assigned(vec![vec![host, host % 4 + 1]]);
        cluster.run(host, create_topic(&name, layout, Overrides::new()));
        let old_id = cluster.controller(host).consensus.id();
        // The other replica goes first, which leaves this one the only one that may lead.
        let other = host % 4 + 1;
        cluster.start(other);
        cluster.settle();

        cluster.kill(host);
        let folder = cluster.hosts[&host].folder.clone();
        let blocks = vital_blocks(&folder);
        match round % 4 {
            0 => flip(&folder, blocks[1]),
            1 => flip(&folder, *blocks.last().unwrap()),
            2 => flip(&folder, 0),
            _ => folder.clone().remove(&log_name(&folder)).unwrap(),
        }
        cluster.start(host);
        cluster.settle();
        assert_ne!(cluster.controller(host).consensus.id(), old_id);
        assert_eq!(cluster.voters(), [1, 2, 3]);
        let image = cluster.controller(host).image();
        assert_eq!(
            image.topic_by_name(&name).unwrap().partitions[0].leader,
            host
        );
        assert!(
            folder
                .disk()
                .names()
                .iter()
                .any(|it| it.ends_with(".aside"))
        );
    }
}

#[test]
fn voters_that_are_all_damaged_found_no_new_cluster_and_can_be_refounded() {
    let mut cluster = Cluster::formed(0, 3, 3);
    cluster.run(1, create("kept", 1, 3));
    let before = cluster.image();
    for host in 1..=3 {
        cluster.kill(host);
        flip(&cluster.hosts[&host].folder, 0);
        cluster.start(host);
    }
    cluster.pass(10_000);
    assert!(
        cluster
            .running()
            .all(|(_, it)| it.founding_name().is_none())
    );

    cluster.refound(1);
    cluster.start(1);
    cluster.settle();
    assert_eq!(cluster.voters(), [1, 2, 3]);
    assert_eq!(cluster.image().cluster_id(), before.cluster_id());
    assert_eq!(names(&cluster.image()), ["kept"]);
}

#[test]
fn nodes_that_have_partitions_and_no_metadata_found_no_new_cluster() {
    let mut cluster = Cluster::new(0, 3, 3);
    cluster.host(1).has_partitions = true;
    (1..=3).for_each(|host| cluster.start(host));
    cluster.pass(10_000);
    assert!(
        cluster
            .running()
            .all(|(_, it)| it.founding_name().is_none())
    );

    cluster.list(1, &[]);
    cluster.start(1);
    assert_says(cluster.failure(1), "dhara recover refound");
}

#[test]
fn a_lone_node_is_refused_and_a_refounding_saves_its_topics_whichever_frame_is_damaged() {
    let mut cluster = Cluster::new(0, 1, 0);
    cluster.start(1);
    cluster.run(1, create("early", 2, 1));
    for has_snapshot in [false, true] {
        if has_snapshot {
            cluster.run(1, create_padded("padded", 300_000));
        }
        cluster.run(1, create(&format!("late-{has_snapshot}"), 3, 1));
        let Outcome::ProducerIds(ids) = cluster.run(1, Command::AllocateProducerIds) else {
            panic!("no ids");
        };
        let (before, whole) = (cluster.image(), cluster.hosts[&1].folder.copy());
        assert_eq!(log_name(&whole) != "0000000001.raft", has_snapshot);
        let holdings = Vec::from_iter(before.topics().map(|topic| Holding {
            key: LogKey {
                topic: topic.id,
                partition: topic.partitions.len() as i32 - 1,
            },
            topic_name: Some(topic.name.to_string()),
        }));
        let shape = |image: &Image| {
            let topics = image.topics();
            Vec::from_iter(topics.map(|it| (it.id, it.name.clone(), it.partitions.len())))
        };

        for block in vital_blocks(&whole) {
            println!("block {block}, with a snapshot: {has_snapshot}");
            let mut copy = Cluster::new(block as u64, 1, 0);
            let host = copy.host(1);
            (host.folder, host.bootstrap) = (whole.copy(), cluster.hosts[&1].bootstrap.clone());
            flip(&host.folder, block);
            copy.start(1);
            let byte = block * BLOCK_BYTES;
            assert_says(
                copy.failure(1),
                &format!("damaged: the block at byte {byte}"),
            );

            copy.try_refound(1, &holdings).unwrap();
            copy.start(1);
            copy.settle();
            let after = copy.image();
            assert_eq!(shape(&after), shape(&before));
            assert!(after.next_producer_id() > ids.end);
            assert!((after.topics().flat_map(|it| &it.partitions)).all(|it| it.leader == 1));
            // Only the very first frame has nothing to stand in for it.
            let is_id_kept = has_snapshot || block != 3;
            assert_eq!(after.cluster_id() == before.cluster_id(), is_id_kept);
        }
    }
}
