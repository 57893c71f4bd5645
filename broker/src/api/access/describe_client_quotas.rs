//! DescribeClientQuotas, v0-1. One may ask for the quotas of addresses, and there are none.

use dhara_replication::metadata::{Operation, QuotaEntity, Subject};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};
use kafka_protocol::messages::{DescribeClientQuotasRequest, DescribeClientQuotasResponse};
use kafka_protocol::protocol::VersionRange;

use super::quotas::{RATES, TYPES, parts};
use crate::access::On;
use crate::api::cluster::Cluster;
use crate::api::refusal::{Failure, permit};

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 1 };

const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const SPECIFIED: i8 = 2;

pub async fn handle(
    cluster: &impl Cluster,
    request: DescribeClientQuotasRequest,
    _version: i16,
) -> DescribeClientQuotasResponse {
    let response = DescribeClientQuotasResponse::default();
    match describe(cluster, &request) {
        Ok(entries) => response
            .with_error_message(None)
            .with_entries(Some(entries)),
        Err(failure) => (response.with_error_code(failure.error.code()))
            .with_error_message(Some(failure.message))
            .with_entries(None),
    }
}

fn describe(
    cluster: &impl Cluster,
    request: &DescribeClientQuotasRequest,
) -> Result<Vec<EntryData>, Failure> {
    permit(cluster, Operation::DescribeConfigs, On::Cluster)?;
    let [user, client, address] = by_type(&request.components)?;
    match address {
        Some(_) if user.or(client).is_some() => {
            return Err(Failure::invalid_request(
                "A filter is for addresses, or for users and client ids.",
            ));
        }
        Some(_) => return Ok(Vec::new()),
        None => {}
    }
    let is_wanted = |entity: &QuotaEntity| {
        fits(&entity.user, user, request.strict) && fits(&entity.client, client, request.strict)
    };
    let image = cluster.image();
    let quotas = Vec::from_iter(
        image
            .access()
            .quotas
            .iter()
            .filter(|((entity, _), _)| is_wanted(entity)),
    );
    let entries = quotas
        .chunk_by(|((a, _), _), ((b, _), _)| a == b)
        .map(|own| {
            let entity = parts(&own[0].0.0).map(|(kind, name)| {
                EntityData::default()
                    .with_entity_type(kind.into())
                    .with_entity_name(name)
            });
            let values = own.iter().map(|((_, traffic), rate)| {
                ValueData::default()
                    .with_key(RATES[*traffic as usize].0.into())
                    .with_value(**rate as f64)
            });
            EntryData::default()
                .with_entity(entity.collect())
                .with_values(values.collect())
        });
    Ok(entries.collect())
}

/// The filter's components for users, client ids and addresses.
fn by_type(components: &[ComponentData]) -> Result<[Option<&ComponentData>; 3], Failure> {
    let mut wanted = [None; 3];
    for component in components {
        let kind = component.entity_type.as_str();
        let place = TYPES.into_iter().chain(["ip"]).position(|it| it == kind);
        let has_fitting_name = matches!(
            (component.match_type, &component._match),
            (EXACT, Some(_)) | (DEFAULT | SPECIFIED, None)
        );
        let flaw = match place {
            _ if kind.is_empty() => "An entity type is empty.",
            _ if !has_fitting_name => "A filter has a name if its match is exact, and only then.",
            Some(place) if wanted[place].replace(component).is_none() => continue,
            Some(_) => "The filter has an entity type twice.",
            None => {
                let message = "An entity type is user, client-id or ip.";
                return Err(Failure::new(ResponseError::UnsupportedVersion, message));
            }
        };
        return Err(Failure::invalid_request(flaw));
    }
    Ok(wanted)
}

fn fits(subject: &Subject, wanted: Option<&ComponentData>, is_strict: bool) -> bool {
    match (subject, wanted) {
        (_, None) => !is_strict || *subject == Subject::Absent,
        (Subject::Absent, Some(_)) => false,
        (Subject::Default, Some(wanted)) => wanted.match_type != EXACT,
        (Subject::Named(name), Some(wanted)) => {
            wanted.match_type == SPECIFIED || wanted._match.as_deref() == Some(name)
        }
    }
}
