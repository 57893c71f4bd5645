//! Waiting by asking again, for rare requests whose partitions tell nobody when they are done.

use std::time::Duration;

use kafka_protocol::ResponseError;

use crate::{clock, executor};

const MAX_PAUSE_MS: u64 = 200;

/// Asks, with growing pauses, until there is an answer or an error.
pub async fn until<T>(
    deadline_ms: u64,
    mut ask: impl FnMut() -> Result<Option<T>, ResponseError>,
) -> Result<T, ResponseError> {
    let began_ms = clock::steady_ms();
    loop {
        match (ask()?, clock::steady_ms()) {
            (Some(answer), _) => return Ok(answer),
            (None, now_ms) if now_ms >= deadline_ms => return Err(ResponseError::RequestTimedOut),
            (None, now_ms) => {
                executor::sleep(Duration::from_millis(
                    (1 + (now_ms - began_ms) / 4).min(MAX_PAUSE_MS),
                ))
                .await
            }
        }
    }
}
