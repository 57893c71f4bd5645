//! The file systems that this process sees.

use std::path::PathBuf;

use crate::tree::Tree;

/// A line of `/proc/self/mountinfo`.
pub(super) struct Mount {
    /// `MAJOR:MINOR`.
    pub device: String,
    /// The folder of the file system that appears at `point`.
    pub top: PathBuf,
    pub point: PathBuf,
    pub file_system: String,
    pub source: String,
    pub options: Vec<String>,
}

impl Mount {
    /// In the order of mounting, so a later one hides an earlier one at the same point.
    pub fn all(tree: Tree<'_>) -> Vec<Mount> {
        let text = tree.text("proc/self/mountinfo").unwrap_or_default();
        text.lines().filter_map(Mount::parse).collect()
    }

    fn parse(line: &str) -> Option<Self> {
        let (place, source) = line.split_once(" - ")?;
        let (mut place, mut source) = (place.split(' '), source.split(' '));
        // systemd puts backslashes in the names of groups, which this file escapes.
        let unescape = |path: &str| path.replace(r"\040", " ").replace(r"\134", r"\");
        Some(Mount {
            device: place.nth(2)?.to_owned(),
            top: unescape(place.next()?).into(),
            point: unescape(place.next()?).into(),
            file_system: source.next()?.to_owned(),
            source: unescape(source.next()?),
            options: source.next()?.split(',').map(str::to_owned).collect(),
        })
    }
}
