//! One store in a temporary folder, with an executor to drive it.

use std::future::poll_fn;
use std::task::Poll;

use dhara_storage::batch::{Builder, Codec, HEADER_BYTES, Header};
use dhara_storage::disk::{Ring, UringDisk};
use dhara_storage::{
    DataFolder, Limits, LogId, LogKey, LogState, Plan, Rolling, Store, Topic, recover,
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Default, Serialize, Deserialize)]
pub struct Stateless;

impl LogState for Stateless {
    fn apply(&mut self, _batch: &Header, _body: &[u8], _now_ms: i64) {}
    fn truncate(&mut self, _offset: i64) {}
}

pub struct Shard {
    pub store: Store<UringDisk, Stateless>,
    pub logs: Vec<LogId>,
    /// Of one 1 KiB record.
    batch: Vec<u8>,
    now_ms: u64,
    pub executor: glommio::LocalExecutor,
    _folder: (DataFolder, tempfile::TempDir),
}

impl Shard {
    pub fn with_logs(count: usize) -> Self {
        let root = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let folder = DataFolder::open(root.path(), 1).unwrap();
        let executor = glommio::LocalExecutor::default();
        let mut store = executor.run(async {
            let disk = UringDisk::new(Ring::start(folder.ring_guard()).unwrap(), folder.direct);
            let plan = Plan {
                root: folder.path().into(),
                shards: 1,
                journal_bytes: 256 << 20,
                memory_bytes: 1 << 20,
                concurrency: 4,
                owner: &|_| 0,
                topic: &|_| Topic::Named("t".into()),
                seed: 1,
                now_ms: 0,
            };
            let handover = recover(&disk, &plan).await.unwrap().0.remove(0);
            let limits = Limits::within(512 << 20, 512);
            Store::open(disk, handover, limits).await.unwrap()
        });
        let topic = Uuid::from_u128(1);
        let create = |partition| store.create(LogKey { topic, partition }, "t");
        Self {
            logs: (0..count as i32).map(create).collect(),
            store,
            batch: (Builder::new(Codec::None).push(0, None, Some(&[7; 1024]))).finish(),
            now_ms: 0,
            executor,
            _folder: (folder, root),
        }
    }

    /// Appends `batches` to every log, and waits until they are durable.
    pub fn commit(&mut self, batches: usize) {
        let rolling = Rolling {
            segment_bytes: 128 << 20,
            segment_ms: i64::MAX,
        };
        let (store, logs) = (&mut self.store, &self.logs);
        let (header, body) = (
            *Header::peek(&self.batch).unwrap(),
            &self.batch[HEADER_BYTES..],
        );
        let mut appends = logs.iter().cycle().take(batches * logs.len()).peekable();
        self.executor.run(poll_fn(|cx| {
            while let Some(&id) = appends.next_if(|_| store.admits(self.batch.len())) {
                store.append(id, header, body, rolling, 0);
            }
            self.now_ms += 1;
            store.poll(cx, self.now_ms, &mut Vec::new()).unwrap();
            if appends.peek().is_some() {
                // The store makes room by its clock.
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            let mut offsets = logs.iter().map(|&id| store.offsets(id));
            match offsets.all(|it| it.acknowledged == it.end) {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        }));
    }
}
