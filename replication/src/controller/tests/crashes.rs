//! A lone controller on a disk that fails and loses power at any operation.

use super::lone::try_open;
use super::*;

/// What a controller has told the world, which no crash may take back.
#[derive(Default)]
struct Promises {
    /// The last published image.
    image: Option<Arc<Image>>,
    /// The topic of the command that got no reply, which may have been created or deleted.
    in_doubt: String,
    producer_ids_end: i64,
}

impl Promises {
    fn note(&mut self, out: Vec<Output>) {
        for output in out {
            match output {
                Output::Image { image, .. } => self.image = Some(image),
                Output::Reply { outcome, .. } => {
                    self.in_doubt.clear();
                    if let Outcome::ProducerIds(ids) = outcome {
                        assert!(ids.start >= self.producer_ids_end, "producer ids reused");
                        self.producer_ids_end = ids.end;
                    }
                }
                output => panic!("{output:?}"),
            }
        }
    }

    fn check_restart(&mut self, now: Arc<Image>) {
        let Some(before) = self.image.replace(now.clone()) else {
            return;
        };
        let essence = |image: &Image| {
            let topics = image.topics().filter(|it| *it.name != self.in_doubt);
            Vec::from_iter(topics.map(|it| (it.id, it.partitions.len(), it.overrides.clone())))
        };
        assert_eq!(now.cluster_id(), before.cluster_id());
        assert!(essence(&now) == essence(&before), "the topics changed");
        assert!(before.deleted_topics().all(|id| now.is_deleted(id)));
        for old in before.topics() {
            match now.topic_by_id(old.id) {
                Some(new) => {
                    assert!(new.partitions[0].leader_epoch > old.partitions[0].leader_epoch)
                }
                None => assert!(now.is_deleted(old.id)),
            }
        }
    }
}

fn random_command(name: &str, rng: &mut Rng) -> Command {
    match rng.u8(..7) {
        0 => create_padded(name, rng.usize(..200_000)),
        1 | 2 => create(name, rng.i32(1..20), 1),
        3 | 4 => delete(name),
        _ => Command::AllocateProducerIds,
    }
}

/// Runs random commands through many crashes, some of them during a start.
fn crash_repeatedly(seed: u64) {
    let (folder, rng) = (MemoryFolder::default(), &mut Rng::with_seed(seed));
    let mut promises = Promises::default();
    for _ in 0..25 {
        let patience = if rng.bool() { 20 } else { 120 };
        folder.fail_after(Some(rng.usize(..patience)));
        folder.set_full(promises.image.is_some() && rng.u8(..5) == 0);
        let Err(error) = try_open(&folder, rng.u64(..)).and_then(|mut lone| -> Result<(), _> {
            promises.check_restart(lone.image());
            loop {
                promises.in_doubt = format!("t{}", rng.u8(..12));
                (lone.controller).submit(0, random_command(&promises.in_doubt, rng));
                let mut out = Vec::new();
                let result = lone.settle(&mut out);
                promises.note(out);
                result?;
            }
        }) else {
            unreachable!("only a failure ends a run")
        };
        assert!(matches!(error, Error::Io { .. }), "{error}");
        // Otherwise only the process died, and the page cache lives on.
        if rng.bool() {
            folder.lose_power(rng.u64(..));
        }
    }
    folder.fail_after(None);
    folder.set_full(false);
    promises.check_restart(try_open(&folder, 0).unwrap().image());
    assert!(promises.producer_ids_end > 0);
}

#[test]
fn crashes_and_power_loss_take_back_nothing_that_was_published() {
    for seed in 0..40 {
        println!("seed {seed}");
        crash_repeatedly(seed);
    }
}
