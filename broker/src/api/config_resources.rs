//! The things that have settings, as the requests about settings name them.

use std::borrow::Cow;

use dhara_replication::controller::{Refusal, Resource};
use dhara_replication::metadata::{Operation, check_topic_name};
use kafka_protocol::protocol::StrBytes;

use super::cluster::Cluster;
use super::refusal::{Failure, permit};
use crate::access::On;
use crate::groups::MAX_ID_BYTES;

pub(super) const TOPIC: i8 = 2;
pub(super) const BROKER: i8 = 4;
pub(super) const BROKER_LOGGER: i8 = 8;
pub(super) const CLIENT_METRICS: i8 = 16;
pub(super) const GROUP: i8 = 32;

/// What a request means by a type and a name, if its client may do this to it. A broker with no name is
/// every broker.
pub(super) fn resource(
    cluster: &impl Cluster,
    operation: Operation,
    resource_type: i8,
    name: &str,
) -> Result<Resource, Failure> {
    let no_settings = || Failure::invalid_request("Only topics, brokers and groups have settings.");
    let on = match resource_type {
        TOPIC => On::Topic(name),
        GROUP => On::Group(name),
        BROKER | BROKER_LOGGER | CLIENT_METRICS => On::Cluster,
        _ => return Err(no_settings()),
    };
    permit(cluster, operation, on)?;
    match resource_type {
        TOPIC => {
            check_topic_name(name).map_err(Refusal::InvalidName)?;
            Ok(Resource::Topic(name.to_owned()))
        }
        BROKER if name.is_empty() => Ok(Resource::Node(None)),
        BROKER => match name.parse() {
            Ok(node @ 0..) => Ok(Resource::Node(Some(node))),
            _ => Err(Failure::invalid_request(
                "Name a broker by its id, or all by an empty name.",
            )),
        },
        GROUP if (1..=MAX_ID_BYTES).contains(&name.len()) => Ok(Resource::Group(name.to_owned())),
        GROUP => Err(Failure::invalid_request(format!(
            "Name a group by its id, which has from 1 to {MAX_ID_BYTES} bytes."
        ))),
        _ => Err(no_settings()),
    }
}

/// A setting's value for a reply. A default is not copied.
pub(super) fn wire_text(text: Cow<'static, str>) -> StrBytes {
    match text {
        Cow::Borrowed(text) => text.into(),
        Cow::Owned(text) => text.into(),
    }
}
