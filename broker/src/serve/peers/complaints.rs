//! Warnings about peers, which would otherwise repeat with every redial.

const QUIET_MS: u64 = 30_000;
/// Different warnings in that time. Further ones are dropped.
const MAX_WARNINGS: usize = 64;

/// What was logged lately, and when.
#[derive(Default)]
pub struct Complaints(Vec<(u64, String)>);

impl Complaints {
    pub fn warn(&mut self, text: String, now_ms: u64) {
        self.0
            .retain(|(logged_ms, _)| now_ms < logged_ms + QUIET_MS);
        if self.0.len() < MAX_WARNINGS && self.0.iter().all(|(_, logged)| *logged != text) {
            tracing::warn!("{text}");
            self.0.push((now_ms, text));
        }
    }
}
