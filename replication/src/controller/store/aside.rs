//! Logs that are no longer used, and reading what is left of any log.
//!
//! A log that is damaged or out of date is renamed, never overwritten: it may be the best record of
//! the cluster that there is. `N.spare.aside` was the spare, and `N.raft.aside` a generation. The
//! higher number is the later.

use std::io;
use std::path::Path;

use super::{SPARE, Store, fault_in, format, generation_of};
use crate::controller::Error;

/// Older files are removed.
const MAX_ASIDE_FILES: usize = 16;
const SPARE_SUFFIX: &str = ".spare.aside";
const LOG_SUFFIX: &str = ".raft.aside";

/// What can be read of one file.
pub(in crate::controller) struct Remains {
    /// In order, without those that are damaged.
    pub frames: Vec<Vec<u8>>,
    /// In words, with the file's name.
    pub damage: Option<String>,
    pub is_aside: bool,
}

impl Store {
    /// Whether this folder has had another log before.
    pub(in crate::controller) fn has_asides(&mut self) -> Result<bool, Error> {
        Ok(!asides(&self.names()?).is_empty())
    }

    /// Leaves the folder with no log. It can be interrupted and repeated.
    pub(in crate::controller) fn set_aside(&mut self) -> Result<(), Error> {
        let names = self.names()?;
        let (asides, live) = (asides(&names), live(&names));
        let first = asides.last().map_or(1, |(number, _)| number + 1);
        // The oldest goes first, so that what stays is never an older log or a spare alone.
        for (number, name) in (first..).zip(&live) {
            let suffix = match *name {
                SPARE => SPARE_SUFFIX,
                _ => LOG_SUFFIX,
            };
            self.io("rename", name, |folder, name| {
                folder.rename(name, &format!("{number}{suffix}"))
            })?;
            self.sync_names()?;
        }
        let excess = (asides.len() + live.len()).saturating_sub(MAX_ASIDE_FILES);
        for (_, name) in asides.into_iter().take(excess) {
            self.io("remove", name, |folder, name| folder.remove(name))?;
        }
        self.generation = 0;
        Ok(())
    }

    pub(in crate::controller) fn remains(&mut self) -> Result<Vec<Remains>, Error> {
        let (names, dir) = (self.names()?, self.path().to_owned());
        remains(&dir, &names, |name| Ok(self.folder.read(name)?.0))
    }
}

/// Every file of a store, oldest first. A sector that cannot be read is damage like any other.
pub(super) fn remains(
    dir: &Path,
    names: &[String],
    mut read: impl FnMut(&str) -> io::Result<Vec<u8>>,
) -> Result<Vec<Remains>, Error> {
    let asides = asides(names).into_iter().map(|(_, name)| name);
    let ordered = Vec::from_iter(asides.chain(live(names)));
    let is_spare = |name: &str| name == SPARE || name.ends_with(SPARE_SUFFIX);
    let mut all = Vec::new();
    for &name in &ordered {
        let path = dir.join(name);
        let (frames, damage) = match read(name) {
            Ok(file) => {
                let (payloads, fault) = format::salvage(&file);
                let damage = match fault.map(|fault| fault_in(&path, fault)) {
                    Some(Error::Damaged { reason, .. }) => Some(reason),
                    Some(newer) => return Err(newer),
                    None => None,
                };
                (payloads.into_iter().map(<[u8]>::to_vec).collect(), damage)
            }
            Err(error) if error.raw_os_error() == Some(rustix::io::Errno::IO.raw_os_error()) => {
                (Vec::new(), Some(error.to_string()))
            }
            Err(source) => return Err(Error::io("read", path, source)),
        };
        all.push(Remains {
            frames,
            damage: (damage.filter(|_| !is_spare(name))).map(|it| format!("{name}: {it}")),
            is_aside: name.ends_with(".aside"),
        });
    }
    if ordered.last().is_none_or(|name| is_spare(name)) {
        all.push(Remains {
            frames: Vec::new(),
            damage: Some(super::LOG_IS_MISSING.into()),
            is_aside: false,
        });
    }
    Ok(all)
}

/// With their numbers, oldest first.
fn asides(names: &[String]) -> Vec<(u64, &str)> {
    let mut asides = Vec::from_iter(names.iter().filter_map(|name| {
        let number = (name.strip_suffix(LOG_SUFFIX)).or(name.strip_suffix(SPARE_SUFFIX))?;
        Some((number.parse::<u32>().ok()?.into(), name.as_str()))
    }));
    asides.sort_unstable();
    asides
}

/// The spare and then the generations, oldest first.
fn live(names: &[String]) -> Vec<&str> {
    let names = names.iter().map(String::as_str);
    let mut live = Vec::from_iter(names.filter(|it| *it == SPARE || generation_of(it).is_some()));
    live.sort_unstable_by_key(|name| generation_of(name));
    live
}
