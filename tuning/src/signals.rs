//! How whoever started this process wants signals treated.

use std::path::Path;

use crate::tree::Tree;

/// Whether SIGHUP is ignored, as under `nohup`. A handler would undo that.
pub fn ignores_hang_ups() -> bool {
    let mask = Tree(Path::new("/")).field("proc/self/status", "SigIgn");
    let mask = mask.and_then(|digits| u128::from_str_radix(&digits, 16).ok());
    mask.is_some_and(|mask| mask & (1 << (libc::SIGHUP - 1)) != 0)
}
