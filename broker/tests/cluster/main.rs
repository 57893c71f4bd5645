//! Clusters of real `dhara` processes, under the load of a real client.

#[expect(dead_code, reason = "`binary/` uses the rest")]
#[path = "../binary/alterations.rs"]
mod alterations;
#[expect(dead_code, reason = "`binary/` uses the rest")]
#[path = "../binary/broker.rs"]
mod broker;
#[path = "../binary/pki.rs"]
mod pki;
#[path = "../binary/traffic.rs"]
mod traffic;

mod admin;
mod faults;
mod forming;
mod load;
mod moves;
mod nodes;
mod peer_port;
mod quorum;
mod replicas;
mod rescue;
mod security;
mod settings;
mod upkeep;
