//! A deleted topic leaves nothing to the next one of its name.

use dhara_storage::batch::{Builder, Codec};
use kafka_protocol::ResponseError::*;

use crate::broker::Broker;
use crate::requests::*;

fn count_folders(broker: &Broker, topic: &Topic) -> usize {
    let id = topic.id.simple().to_string();
    let folders = broker.folder.join("partitions").read_dir().unwrap();
    folders
        .filter(|folder| {
            folder
                .as_ref()
                .unwrap()
                .file_name()
                .to_str()
                .unwrap()
                .ends_with(&id)
        })
        .count()
}

#[test]
fn a_topic_that_is_created_again_starts_empty() {
    for crashes_at_once in [false, true] {
        let (_folder, mut broker, mut client) = start(&[]);
        let old = Topic::create(&mut client, 3, &[]);
        let first = Builder::new(Codec::None)
            .producer(1, 0, 0)
            .push(now_ms(), None, None)
            .finish();
        for (index, bytes) in [(0, 900_000), (1, 900_000), (2, 10)] {
            assert_eq!(old.write(&mut client, index, &sized(bytes)), Ok(0));
            assert_eq!(old.write(&mut client, index, &first), Ok(1));
        }
        until("the large partitions have folders", || {
            count_folders(&broker, &old) >= 2
        });
        client.delete_topic(&old.name).unwrap();
        let new = Topic::create_as(&mut client, &old.name, 4, &[]);
        if crashes_at_once {
            (broker, client) = crash(broker, &["--shards", "3"]);
        }
        until("the old folders are gone", || {
            count_folders(&broker, &old) == 0
        });
        assert_eq!(old.write(&mut client, 0, &first), Err(UnknownTopicId));
        assert_eq!(bases(&old.read(&mut client, 0, 0)), Err(UnknownTopicId));
        for index in 0..4 {
            assert_eq!(new.end(&mut client, index), 0);
            assert_eq!(new.write(&mut client, index, &first), Ok(0));
        }

        (broker, client) = crash(broker, &["--shards", "1"]);
        for index in 0..4 {
            assert_eq!(
                only(headers(&new.read(&mut client, index, 0))).producer_id(),
                1
            );
        }
        assert_eq!(count_folders(&broker, &old), 0);
    }
}
