//! `quota`: byte rates for the generator's own client id.

use anyhow::Result;
use clap::Args;
use dhara_net::client::wire::CLIENT_ID;

use super::TIMEOUT;
use crate::cli::ClusterArgs;

#[derive(Debug, Args)]
pub struct QuotaArgs {
    #[command(flatten)]
    cluster: ClusterArgs,
    /// What the client id "dhara" may produce to each broker, and fetch from it, in a second
    #[arg(long, value_name = "BYTES", required_unless_present = "remove")]
    rate: Option<bytesize::ByteSize>,
    /// Delete that quota
    #[arg(long, conflicts_with = "rate")]
    remove: bool,
}

impl QuotaArgs {
    pub fn run(&self) -> Result<()> {
        let rate = self.rate.map(|it| it.as_u64());
        Ok((self.cluster.connect(TIMEOUT)?).set_quota(("client-id", CLIENT_ID), rate)?)
    }
}
