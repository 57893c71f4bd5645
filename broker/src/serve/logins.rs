//! The login thread, which does the slow arithmetic of handshakes and logins, and the first user.

use std::time::Duration;

use anyhow::Result;
use dhara_net::bus::Endpoint;
use dhara_net::sasl::Scram;
use dhara_net::secret_file::Secret;
use dhara_replication::controller::UserChange;

use super::keyring::warn_if_readable;
use crate::access::sasl::{ITERATIONS, credential, new_salt};
use crate::config::Config;
use crate::executor;
use crate::shard::Message;

pub(super) fn run(mut bus: Endpoint<Message>) -> Result<()> {
    executor::defer_to_shards();
    let mut jobs = Vec::new();
    loop {
        bus.receive(&mut jobs);
        for job in jobs.drain(..) {
            let Message::Login(job) = job else {
                unreachable!("not for the login thread");
            };
            let (to, answer) = job();
            bus.send(to, answer);
            bus.flush();
        }
        bus.wait(None, Duration::from_secs(3600));
    }
}

/// What would create `--first-user`, with a credential for each hash.
pub(super) fn first_user(config: &Config) -> Result<Option<UserChange>> {
    let Some((name, path)) = &config.security.first_user else {
        return Ok(None);
    };
    let (password, iterations) = (Secret::read(path)?, *ITERATIONS.start());
    warn_if_readable(path);
    let credentials = Scram::ALL.map(|scram| {
        let salt = new_salt();
        let salted = scram.salt_password(password.reveal().as_bytes(), &salt, iterations);
        (
            scram as i8,
            Some(credential(scram, iterations, &salt, &salted).into()),
        )
    });
    Ok(Some((name.as_str().into(), credentials.into())))
}
