//! `~` in a path. No shell sees the file, a service's variables, or what follows `--flag=`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// The path with `home` in the place of a leading `~`.
///
/// One that exists as it is spelled is left alone: a node that has its data under a folder named `~`
/// must go on finding it there.
pub(super) fn expand(path: &Path, home: Option<&OsStr>) -> Result<PathBuf> {
    let Some(rest) = path.strip_prefix("~").ok().filter(|_| !path.exists()) else {
        return Ok(path.to_owned());
    };
    let home = home.filter(|it| !it.is_empty());
    let home = home.context("~ stands for HOME, which is not set; give the whole path")?;
    Ok(Path::new(home).join(rest))
}
