//! A data folder's files, through a real start: journals, checkpoints, segments, indexes, their names,
//! and the identity.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use dhara_replication::metadata::Image;
use dhara_replication::partitions::Now;
use dhara_storage::batch::{self, checksum_holds};
use dhara_storage::disk::{Disk, Flush, Mode, SimDisk};
use dhara_storage::{BLOCK, DataFolder, Error};
use uuid::Uuid;

use crate::rigs::shard::{self, COMPACT, DELETE, Shard, key, sample};
use crate::tamper::{Change, Tamperer, scripted};
use crate::{Probe, Target, seal};

pub const TARGET: Target = Target {
    name: "data_folder",
    memory_bytes: 64 << 20,
    probes: &[
        scripted!(start),
        Probe {
            name: "identity",
            run: identity,
            seeds: || {
                let folder = tempfile::tempdir().unwrap();
                DataFolder::open(folder.path(), 1).unwrap();
                vec![std::fs::read(folder.path().join("identity")).unwrap()]
            },
        },
    ],
};

/// A frame's magic, version, salt, place and mark. Its length and two checksums follow.
const LABEL_BYTES: usize = 32;
const FRAME_HEADER_BYTES: usize = LABEL_BYTES + 12;
const SLOT_BYTES: usize = 16;

fn identity(input: &[u8]) -> bool {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("identity"), input).unwrap();
    DataFolder::open_stopped(folder.path()).is_ok()
}

/// What a node has left at its death.
struct Remains {
    image: Image,
    files: BTreeMap<PathBuf, Vec<u8>>,
    now: Now,
    /// Of each topic.
    ends: [i64; 2],
}

/// Sealed, trimmed and compacted segments, aborted and open transactions, and records that only the
/// journal has.
static REMAINS: LazyLock<Remains> = LazyLock::new(|| {
    let (image, disk) = (shard::image(&[1], &[1]), shard::disk());
    let mut shard = Shard::start(&disk, 1, &image, Now::default()).unwrap();
    for number in 0..8 {
        for topic in [DELETE, COMPACT] {
            shard.produce(topic, &sample(1, number, 2_100));
        }
        shard.pass(10).unwrap();
        shard.produce(DELETE, sample(2, number, 10).transactional());
        shard.pass(10).unwrap();
        if number < 7 {
            shard.end_transaction(DELETE, 2, number == 0);
        }
        shard.pass(400).unwrap();
    }
    (shard
        .partitions
        .delete_records(key(DELETE), Some(12), shard.now))
    .unwrap();
    shard.pass(2_000).unwrap();
    shard.close().unwrap();
    let mut shard = Shard::start(&disk, 1, &image, shard.now).unwrap();
    for number in 8..11 {
        shard.produce(DELETE, &sample(1, number, 10));
        shard.produce(COMPACT, &sample(1, number, 1_000));
        shard.pass(10).unwrap();
    }
    Remains {
        ends: ends(&shard).expect("it has both"),
        files: disk.files(),
        now: shard.now,
        image,
    }
});

fn ends(shard: &Shard) -> Option<[i64; 2]> {
    let end = |topic| Some(shard.partitions.describe(key(topic))?.offsets.acknowledged);
    Some([end(DELETE)?, end(COMPACT)?])
}

/// What has been done to the files.
#[derive(Default)]
struct Harm {
    /// Whether it could rightly go unseen, although a log ends earlier for it.
    may_pass_unseen: bool,
    /// There, damage to the last frame looks like a write that was never acknowledged.
    is_in_journal: bool,
}

impl Harm {
    /// Passes a part through the tamperer, and says whether it is to be sealed.
    fn pass(&mut self, part: &mut Vec<u8>, tamperer: &mut Tamperer<'_>) -> bool {
        let change = tamperer.pass(part);
        self.may_pass_unseen |=
            change.is_some_and(|it| it == Change::Forgery || self.is_in_journal);
        change == Some(Change::Forgery)
    }

    /// Each frame is a part, without its padding.
    fn frames(&mut self, file: &mut [u8], tamperer: &mut Tamperer<'_>) {
        for at in (0..file.len()).step_by(BLOCK) {
            let Some(frame) = file.get_mut(at..).filter(|it| it.starts_with(b"DHFR")) else {
                continue;
            };
            let length = u32::from_le_bytes(*frame[LABEL_BYTES..].first_chunk().unwrap());
            let Some(mut part) = (frame.get(..FRAME_HEADER_BYTES + length as usize)).map(Vec::from)
            else {
                continue;
            };
            if self.pass(&mut part, tamperer)
                && let Some((header, payload)) = part.split_at_mut_checked(FRAME_HEADER_BYTES)
            {
                seal::batches_within(payload);
                let numbers = [payload.len() as u32, crc32c::crc32c(payload)].map(u32::to_le_bytes);
                let (checked, checksum) = header.split_at_mut(FRAME_HEADER_BYTES - 4);
                checked[LABEL_BYTES..].copy_from_slice(numbers.as_flattened());
                checksum.copy_from_slice(&crc32c::crc32c(checked).to_le_bytes());
            }
            part.truncate(frame.len());
            frame[..part.len()].copy_from_slice(&part);
        }
    }

    /// Each batch is a part.
    fn segment(&mut self, file: &mut Vec<u8>, tamperer: &mut Tamperer<'_>) {
        let (mut changed, mut taken) = (Vec::new(), 0);
        for (_, batch) in batch::batches(file) {
            let mut part = batch.to_vec();
            if self.pass(&mut part, tamperer) {
                seal::batch(&mut part);
            }
            changed.append(&mut part);
            taken += batch.len();
        }
        file.splice(..taken, changed);
    }

    fn index(&mut self, file: &mut Vec<u8>, tamperer: &mut Tamperer<'_>) {
        if self.pass(file, tamperer) {
            for (number, slot) in (0..).zip(file.chunks_exact_mut(SLOT_BYTES).skip(1)) {
                let (entry, checksum) = slot.split_at_mut(SLOT_BYTES - 4);
                checksum.copy_from_slice(&crc32c::crc32c_append(number, entry).to_le_bytes());
            }
        }
    }

    /// A file whose name is emptied is lost. No checksum covers a name, so any change is a forgery.
    fn name(&mut self, path: &Path, tamperer: &mut Tamperer<'_>) -> Option<PathBuf> {
        let mut name = path.file_name()?.as_encoded_bytes().to_vec();
        self.may_pass_unseen |= tamperer.pass(&mut name).is_some();
        let name = String::from_utf8_lossy(&name).replace('/', "");
        (!name.trim_matches('.').is_empty()).then(|| path.with_file_name(name))
    }
}

fn write(disk: &SimDisk, path: &Path, bytes: Vec<u8>) {
    let mode = Mode {
        direct: false,
        create: true,
        read_only: false,
    };
    disk.run(async {
        for folder in Vec::from_iter(path.ancestors().skip(1)).into_iter().rev() {
            disk.create_folder(folder).await.unwrap();
        }
        let file = disk.open(path, mode).await.unwrap();
        disk.write(&file, 0, bytes, Flush::Later).await.unwrap();
    });
}

/// A start on changed files. It is refused, or the node serves, stops and starts again. Mere damage
/// never shortens a log unseen.
fn start(tamperer: &mut Tamperer<'_>) -> bool {
    let (remains, disk, mut harm) = (&*REMAINS, shard::disk(), Harm::default());
    for (path, bytes) in &remains.files {
        let mut bytes = bytes.clone();
        let kind = path.extension().and_then(|it| it.to_str());
        harm.is_in_journal = kind == Some("journal");
        match kind {
            Some("log") => harm.segment(&mut bytes, tamperer),
            Some("index" | "timeindex") => harm.index(&mut bytes, tamperer),
            _ => harm.frames(&mut bytes, tamperer),
        }
        if let Some(path) = harm.name(path, tamperer) {
            write(&disk, &path, bytes);
        }
    }
    let Ok(mut shard) = Shard::start(&disk, 1, &remains.image, remains.now) else {
        return false;
    };
    if !harm.may_pass_unseen {
        assert_eq!(ends(&shard), Some(remains.ends));
    }
    let Ok(is_whole) = serve(&mut shard) else {
        return false;
    };
    let (before, now) = (shard.partitions.log_bytes(key(DELETE)), shard.now);
    drop(shard);
    let again = Shard::start(&disk, 1, &remains.image, now).expect("it reads what it has written");
    assert_eq!(again.partitions.log_bytes(key(DELETE)), before);
    is_whole && ends(&again).is_some_and(|ends| ends > remains.ends)
}

/// Reads, writes, compacts and stops. Says whether all that was stored could be read.
fn serve(shard: &mut Shard) -> Result<bool, Error> {
    shard.pass(0)?;
    let is_whole = read(shard, DELETE) & read(shard, COMPACT);
    for topic in [DELETE, COMPACT] {
        shard.produce(topic, &sample(1, 11, 3_000));
        shard.produce(topic, &sample(-1, 0, 3_000));
    }
    shard.end_transaction(DELETE, 2, false);
    for _ in 0..3 {
        shard.pass(1_000)?;
    }
    shard.close().map(|()| is_whole)
}

fn read(shard: &mut Shard, topic: Uuid) -> bool {
    let Some(replica) = shard.partitions.describe(key(topic)) else {
        return false;
    };
    let (mut offset, end) = (replica.offsets.start, replica.high_watermark);
    let _ = shard.partitions.aborted(key(topic), offset..end);
    if let Ok(Some(step)) = shard.partitions.locate_time(key(topic).into(), 5, offset) {
        let _ = shard.finish(step);
    }
    while offset < end {
        let bytes = shard.fetch(topic, offset).unwrap_or_default();
        let sound = batch::batches(&bytes).take_while(|(_, batch)| checksum_holds(batch));
        match sound.last().map(|(header, _)| header.next_offset()) {
            Some(next) if next > offset => offset = next,
            _ => return false,
        }
    }
    true
}
