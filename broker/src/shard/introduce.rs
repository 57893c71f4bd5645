//! What a node tells the cluster once it has registered: its listeners, and any first user.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use dhara_net::sasl;
use dhara_replication::controller::{Command, Outcome, UserChange};
use dhara_replication::metadata::{ACCESS_LEVEL, Endpoint, Hidden, Scheme};
use futures_lite::FutureExt;

use super::Shard;
use crate::{clock, executor};

/// Clients are kept waiting for this at most. A cluster that is being upgraded takes longer.
const PATIENCE: Duration = Duration::from_secs(2);
const MAX_PAUSE_MS: u64 = 200;

pub(super) async fn run(shard: Rc<Shard>, first_user: Option<UserChange>) {
    wait_until(|| shard.node.is_serving.load(Ordering::Acquire)).await;
    let open_anyway = async {
        executor::sleep(PATIENCE).await;
        shard.lobby.is_open.set(true);
        std::future::pending().await
    };
    introduce(&shard, first_user).or(open_anyway).await;
    shard.lobby.is_open.set(true);
}

async fn introduce(shard: &Rc<Shard>, first_user: Option<UserChange>) {
    let node = shard.node.id;
    let endpoints = match &shard.node.endpoints[..] {
        [
            Endpoint {
                scheme: Scheme::Plaintext,
                ..
            },
        ] => Vec::new(),
        all => all.to_vec(),
    };
    if shard.image().endpoints(node) != endpoints {
        insist(shard, Command::SetEndpoints { node, endpoints }).await;
    }
    if let Some(change) = first_user.filter(|_| shard.image().access().credentials.is_empty()) {
        let user = Arc::clone(&change.0);
        let command = Command::AlterUsers {
            changes: vec![change],
            decoy_key: Hidden(sasl::random_key().into()),
            only_if_first: true,
        };
        if insist(shard, command).await == Outcome::Each(vec![Ok(())]) {
            tracing::info!("created the first user, {user:?}");
        }
    }
}

/// An older controller could not read the command, so it waits for the format level.
async fn insist(shard: &Rc<Shard>, command: Command) -> Outcome {
    wait_until(|| shard.image().format_level() >= ACCESS_LEVEL).await;
    loop {
        match shard.submit(command.clone()).await {
            Outcome::Refused(_) => executor::sleep(Duration::from_millis(MAX_PAUSE_MS)).await,
            outcome => return outcome,
        }
    }
}

async fn wait_until(holds: impl Fn() -> bool) {
    let began_ms = clock::steady_ms();
    while !holds() {
        let pause_ms = 1 + (clock::steady_ms() - began_ms) / 64;
        executor::sleep(Duration::from_millis(pause_ms.min(MAX_PAUSE_MS))).await;
    }
}
