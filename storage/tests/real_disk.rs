//! Truncation on a real file system, for what the simulated disk lacks: a page cache beside direct
//! writes.

use std::fs::File;
use std::future::poll_fn;
use std::os::unix::fs::FileExt;
use std::task::{Context, Poll};
use std::time::Duration;

use dhara_storage::batch::{Builder, Codec, HEADER_BYTES, Header};
use dhara_storage::disk::{Ring, UringDisk};
use dhara_storage::{
    DataFolder, Event, Limits, LogId, LogKey, LogState, Plan, Rolling, Step, Store, Topic, recover,
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Default, Serialize, Deserialize)]
struct Stateless;

impl LogState for Stateless {
    fn apply(&mut self, _batch: &Header, _body: &[u8], _now_ms: i64) {}
    fn truncate(&mut self, _offset: i64) {}
}

struct Shard {
    store: Store<UringDisk, Stateless>,
    events: Vec<Event>,
    now_ms: u64,
}

impl Shard {
    async fn open(folder: &DataFolder) -> Self {
        let disk = UringDisk::new(Ring::start(folder.ring_guard()).unwrap(), folder.direct);
        let plan = Plan {
            root: folder.path().into(),
            shards: 1,
            journal_bytes: 64 << 20,
            memory_bytes: 1 << 20,
            concurrency: 4,
            owner: &|_| 0,
            topic: &|_| Topic::Named("t".into()),
            seed: 1,
            now_ms: 0,
        };
        let handover = recover(&disk, &plan).await.unwrap().0.remove(0);
        let store = Store::open(disk, handover, Limits::within(32 << 20, 256));
        Self {
            store: store.await.unwrap(),
            events: Vec::new(),
            now_ms: 0,
        }
    }

    /// Polls often, on a clock that gains a millisecond each time.
    async fn run_until(&mut self, done: impl Fn(&Self) -> bool) {
        while !done(self) {
            self.now_ms += 1;
            let poll = |cx: &mut Context<'_>| {
                Poll::Ready(self.store.poll(cx, self.now_ms, &mut self.events))
            };
            poll_fn(poll).await.unwrap();
            glommio::timer::sleep(Duration::from_micros(100)).await;
        }
    }

    /// Appends batches of one record, of which nine fill a segment.
    fn append(&mut self, id: LogId, count: usize, byte: u8) -> Vec<Vec<u8>> {
        let rolling = Rolling {
            segment_bytes: 100_000,
            segment_ms: i64::MAX,
        };
        let value = [byte; 10_000];
        let batch = Builder::new(Codec::None)
            .push(0, None, Some(&value))
            .finish();
        let append = |mut batch: Vec<u8>| {
            assert!(self.store.admits(batch.len()));
            let (header, body) = (*Header::peek(&batch).unwrap(), &batch[HEADER_BYTES..]);
            let offsets = self.store.append(id, header, body, rolling, 0);
            batch[..8].copy_from_slice(&offsets.start.to_be_bytes());
            batch
        };
        vec![batch; count].into_iter().map(append).collect()
    }

    /// The first segment, through the page cache, once the log is at rest.
    async fn first_segment(&mut self, id: LogId) -> Vec<u8> {
        self.store.close();
        self.run_until(|shard| shard.store.is_settled()).await;
        let span = finish(self.store.locate(id, 0, 9, usize::MAX)).await;
        let sealed = finish(self.store.open_sealed(id, &span, 0)).await;
        let mut bytes = vec![0; sealed.range.end as usize];
        let file = File::from(sealed.file.try_clone().unwrap());
        file.read_exact_at(&mut bytes, 0).unwrap();
        bytes
    }
}

async fn finish<T>(step: Step<T>) -> T {
    match step {
        Step::Ready(value) => value,
        Step::Later(io) => io.await.unwrap(),
    }
}

#[test]
fn a_segment_that_is_cut_and_sealed_again_shows_no_cached_page_from_before() {
    let root = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let folder = DataFolder::open(root.path(), 1).unwrap();
    glommio::LocalExecutor::default().run(async {
        let mut shard = Shard::open(&folder).await;
        let key = LogKey {
            topic: Uuid::from_u128(1),
            partition: 0,
        };
        let id = shard.store.create(key, "t");
        let mut batches = shard.append(id, 12, 1);
        assert!(shard.first_segment(id).await == batches[..9].concat());

        shard.store.truncate(id, 3);
        let is_over = |shard: &Shard| matches!(shard.events.last(), Some(Event::Truncated(_)));
        shard.run_until(is_over).await;
        batches.truncate(3);
        batches.extend(shard.append(id, 9, 2));
        assert!(shard.first_segment(id).await == batches[..9].concat());
    });
}
