//! The features that a cluster has finalized.

use kafka_protocol::messages::ApiVersionsRequest;
use kafka_protocol::protocol::StrBytes;

use super::wire::CLIENT_ID;
use super::{Connection, Error};

impl Connection {
    /// The level of a feature such as `transaction.version`, or 0 if it is not finalized.
    pub fn feature_level(&mut self, name: &str) -> Result<i16, Error> {
        let request = ApiVersionsRequest::default()
            .with_client_software_name(StrBytes::from_static_str(CLIENT_ID))
            .with_client_software_version(StrBytes::from_static_str(env!("CARGO_PKG_VERSION")));
        let reply = self.call(&request)?;
        Error::check(reply.error_code, None, || "list the features".to_owned())?;
        let found = (reply.finalized_features.iter()).find(|it| it.name.as_str() == name);
        Ok(found.map_or(0, |feature| feature.max_version_level))
    }
}
