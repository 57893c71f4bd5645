//! ApiVersions, v0-4.
//!
//! A version that is too new is answered in v0 with UNSUPPORTED_VERSION and our range, and the
//! connection stays open. Produce is advertised from v0 although v0-2 are refused, as Kafka does:
//! older librdkafka otherwise stops compressing.

use dhara_net::server::Reply;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use kafka_protocol::protocol::VersionRange;

use super::cluster::Cluster;
use super::{Fault, Request, SERVED};
use crate::shard::Visit;
use crate::transactions::TRANSACTIONS_LEVEL;

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 4 };

pub async fn answer(visit: &Visit, mut request: Request) -> Result<Reply, Fault> {
    let version = request.envelope.version;
    let mut response = ApiVersionsResponse::default();
    if (VERSIONS.min..=VERSIONS.max).contains(&version) {
        let (body, _): (ApiVersionsRequest, _) = request.decode(visit).await?;
        let software = [&body.client_software_name, &body.client_software_version];
        if version < 3 || software.into_iter().all(|text| is_valid_software(text)) {
            response.api_keys = SERVED.iter().map(advertised).collect();
            response.api_keys.sort_by_key(|api| api.api_key);
            if version >= 3 {
                add_features(&mut response, visit.image().format_level());
            }
        } else {
            response.error_code = ResponseError::InvalidRequest.code();
        }
    } else {
        request.envelope.version = 0;
        response.error_code = ResponseError::UnsupportedVersion.code();
        response.api_keys = vec![advertised(&(ApiKey::ApiVersions, VERSIONS))];
    }
    let mut reply = Reply::default();
    request.envelope.encode(&response, &mut reply)?;
    Ok(reply)
}

/// Clients use the new protocols for groups and for transactions only if their features are finalized.
fn add_features(response: &mut ApiVersionsResponse, format_level: u32) {
    for (name, level, is_on) in [
        ("group.version", 1, true),
        ("transaction.version", 2, format_level >= TRANSACTIONS_LEVEL),
    ] {
        let supported = SupportedFeatureKey::default().with_name(name.into());
        (response.supported_features)
            .push(supported.with_min_version(level).with_max_version(level));
        let finalized = FinalizedFeatureKey::default().with_name(name.into());
        (response.finalized_features).extend(is_on.then(|| {
            finalized
                .with_min_version_level(level)
                .with_max_version_level(level)
        }));
    }
    response.finalized_features_epoch = i64::from(format_level) - 1;
}

fn advertised(&(api, versions): &(ApiKey, VersionRange)) -> ApiVersion {
    ApiVersion::default()
        .with_api_key(api as i16)
        .with_min_version(if api == ApiKey::Produce {
            0
        } else {
            versions.min
        })
        .with_max_version(versions.max)
}

/// Letters and digits, with dots and hyphens between them (KIP-511).
fn is_valid_software(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || ".-".contains(c))
}
