//! AlterClientQuotas, v0-1.
//!
//! There are only the two byte rates, for users and client ids. Kafka's other quotas are refused, so
//! that nobody relies on one.

use dhara_replication::controller::{Command, QuotaChange};
use dhara_replication::metadata::Operation;
use kafka_protocol::messages::alter_client_quotas_request::EntryData;
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, alter_client_quotas_response as reply,
};
use kafka_protocol::protocol::VersionRange;

use super::permit_change;
use super::quotas::{RATES, entity};
use crate::api::cluster::Cluster;
use crate::api::refusal::{Failure, on_wire};
use crate::api::verdicts::{self, first_mentions};

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 1 };

pub async fn handle(
    cluster: &impl Cluster,
    request: AlterClientQuotasRequest,
    _version: i16,
) -> AlterClientQuotasResponse {
    let allowed = permit_change(cluster, Operation::AlterConfigs).await;
    let (entries, checked): (Vec<_>, _) =
        first_mentions(&request.entries, |entry| Vec::from_iter(parts(entry)))
            .map(|(entry, once)| {
                (
                    entry,
                    allowed.clone().and(once).and_then(|()| change(entry)),
                )
            })
            .unzip();
    let validate_only = request.validate_only;
    let verdicts = verdicts::submit(cluster, checked, |changes| Command::AlterQuotas {
        changes,
        validate_only,
    })
    .await;
    let entries = entries
        .into_iter()
        .zip(verdicts.each)
        .map(|(entry, verdict)| {
            let (code, message) = on_wire(verdict);
            let entity = entry.entity.iter().map(|part| {
                reply::EntityData::default()
                    .with_entity_type(part.entity_type.clone())
                    .with_entity_name(part.entity_name.clone())
            });
            reply::EntryData::default()
                .with_error_code(code)
                .with_error_message(message)
                .with_entity(entity.collect())
        });
    AlterClientQuotasResponse::default().with_entries(entries.collect())
}

fn parts(entry: &EntryData) -> impl Iterator<Item = (&str, Option<&str>)> {
    (entry.entity.iter()).map(|part| (part.entity_type.as_str(), part.entity_name.as_deref()))
}

fn change(entry: &EntryData) -> Result<QuotaChange, Failure> {
    let (entity, mut rates) = (entity(parts(entry))?, Vec::new());
    for op in &entry.ops {
        let known = RATES.iter().find(|(key, _)| *key == op.key.as_str());
        let flaw = match known {
            None => "The quotas are producer_byte_rate and consumer_byte_rate.",
            Some((_, traffic)) if rates.iter().any(|(other, _)| other == traffic) => {
                "The request names a quota twice."
            }
            Some(_) if !op.remove && !is_rate(op.value) => {
                "A rate is a whole number of bytes a second, above 0."
            }
            Some((_, traffic)) => {
                rates.push((*traffic, (!op.remove).then_some(op.value as u64)));
                continue;
            }
        };
        return Err(Failure::invalid_request(flaw));
    }
    Ok((entity, rates))
}

fn is_rate(value: f64) -> bool {
    (1.0..=i64::MAX as f64).contains(&value) && value.fract() == 0.0
}
