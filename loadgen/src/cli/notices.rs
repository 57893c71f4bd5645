//! Lines on standard error. That may be gone, as after a hang-up, while a topic has yet to be removed.

use std::fmt::Display;
use std::io::{self, Write};

pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

pub fn warn(warning: impl Display) {
    note(format_args!("warning: {warning}"));
}

/// Scripts wait for this line.
pub fn announce_measuring() {
    note("measuring until standard input closes");
}
