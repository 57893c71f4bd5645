//! `--voters` and `--peer-listen`: how a node finds its cluster, and is found by it.

use anyhow::{Context, Result, bail, ensure};
use dhara_net::client::host_and_port;
use dhara_replication::controller::MAX_VOTERS;

use super::options;
use super::suggest::clip;

/// A node's part in a cluster. A lone node has none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peering {
    /// Node ids and peer addresses, by rising id. Never empty.
    pub voters: Vec<(i32, String)>,
    /// The `HOST:PORT` to bind for peers.
    pub listen: String,
}

impl Peering {
    pub(super) fn resolve(
        node_id: i32,
        voters: Option<Vec<(i32, String)>>,
        listen: Option<String>,
    ) -> Result<Option<Self>> {
        let Some(voters) = voters else {
            ensure!(
                listen.is_none(),
                "--peer-listen needs --voters: a lone node opens no peer port"
            );
            return Ok(None);
        };
        let own = voters.iter().find(|(id, _)| *id == node_id);
        let Some(listen) = listen.or(own.map(|(_, address)| address.clone())) else {
            bail!(
                "node {node_id} is not in --voters, so it joins as a plain broker, and needs \
                 --peer-listen HOST:PORT. If it is meant to be a voter, correct --node-id"
            );
        };
        let holder = (voters.iter()).find(|(_, address)| address.eq_ignore_ascii_case(&listen));
        if let Some((id, _)) = holder.filter(|(id, _)| *id != node_id) {
            bail!(
                "--peer-listen {listen} is the address of node {id} in --voters, and this is node \
                 {node_id}. Give each node an address of its own"
            );
        }
        Ok(Some(Self { voters, listen }))
    }

    /// The address that `--voters` gives a node.
    pub fn entry(&self, node_id: i32) -> Option<&str> {
        let entry = self.voters.iter().find(|(id, _)| *id == node_id);
        entry.map(|(_, address)| address.as_str())
    }

    /// The host of `listen`, as it was given.
    pub(super) fn listen_host(&self) -> &str {
        self.listen.rsplit_once(':').expect("parsed").0
    }
}

/// Parses `ID@HOST:PORT,...`.
pub(super) fn voters(text: &str) -> Result<Vec<(i32, String)>> {
    let mut voters: Vec<(i32, String)> = Vec::new();
    for entry in text.split(',').map(str::trim) {
        let (id, address) = entry.split_once('@').with_context(|| {
            format!(
                "expected ID@HOST:PORT for each voter, such as 1@10.0.0.1:9093, not {:?}",
                clip(entry)
            )
        })?;
        let place = || format!("in {:?}", clip(entry));
        let id = options::integer(id, 0..=i32::MAX.into()).with_context(place)?;
        let (host, port) = options::advertise(address).with_context(place)?;
        let address = host_and_port(&host.to_ascii_lowercase(), port.into());
        for (other, taken) in &voters {
            ensure!(*other != id, "node {id} is listed twice");
            ensure!(
                *taken != address,
                "nodes {other} and {id} both have the address {address}"
            );
        }
        ensure!(
            voters.len() < MAX_VOTERS,
            "at most {MAX_VOTERS} voters may be listed; further nodes join as plain brokers"
        );
        voters.push((id, address));
    }
    voters.sort();
    Ok(voters)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(node_id: i32, list: &str, listen: Option<&str>) -> Result<Peering> {
        let peering = Peering::resolve(node_id, Some(voters(list)?), listen.map(String::from))?;
        Ok(peering.unwrap())
    }

    #[test]
    fn a_voter_listens_on_its_entry_unless_told_otherwise() {
        let list = "2@[::1]:2, 1@Host:01";
        let peering = resolve(2, list, None).unwrap();
        assert_eq!(
            peering.voters,
            [(1, "host:1".into()), (2, "[::1]:2".into())]
        );
        assert_eq!(peering.listen, "[::1]:2");
        for id in [1, 3] {
            let peering = resolve(id, list, Some("0.0.0.0:1")).unwrap();
            assert_eq!(peering.listen, "0.0.0.0:1");
        }
    }

    #[test]
    fn mistakes_are_named() {
        let ten: Vec<_> = (1..=10).map(|id| format!("{id}@h:{id}")).collect();
        for (list, listen, expected) in [
            ("", None, "expected ID@HOST:PORT"),
            ("h:1", None, "expected ID@HOST:PORT"),
            ("1@h:1,", None, "expected ID@HOST:PORT"),
            ("-1@h:1", None, "expected an integer from 0"),
            ("1@h", None, "expected HOST:PORT"),
            ("1@h:0", None, "port 0"),
            ("1@0.0.0.0:1", None, "wildcard"),
            ("1@[::]:1", None, "wildcard"),
            ("1@h:1,1@h:2", None, "node 1 is listed twice"),
            ("1@h:1,2@H:1", None, "nodes 1 and 2 both have"),
            (&ten.join(","), None, "at most 9 voters"),
            ("2@h:1", None, "needs --peer-listen"),
            ("2@h:1", Some("h:1"), "the address of node 2"),
        ] {
            let message = format!("{:#}", resolve(1, list, listen).unwrap_err());
            assert!(message.contains(expected), "{list}: {message}");
        }
    }
}
