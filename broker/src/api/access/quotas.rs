//! The words of the two requests about quotas.

use dhara_replication::metadata::{QuotaEntity, Subject, Traffic};
use kafka_protocol::protocol::StrBytes;

use super::check_name;
use crate::api::refusal::Failure;

pub(super) const TYPES: [&str; 2] = ["user", "client-id"];
/// In the order of [`Traffic`].
pub(super) const RATES: [(&str, Traffic); 2] = [
    ("producer_byte_rate", Traffic::Produce),
    ("consumer_byte_rate", Traffic::Fetch),
];

/// An entity from its types, each with a name or with none for the default.
pub(super) fn entity<'a>(
    parts: impl Iterator<Item = (&'a str, Option<&'a str>)>,
) -> Result<QuotaEntity, Failure> {
    let flawed = || Failure::invalid_request("A quota is for a user, a client-id, or one of each.");
    let mut subjects = [Subject::Absent, Subject::Absent];
    for (kind, name) in parts {
        let place = TYPES
            .iter()
            .position(|it| *it == kind)
            .filter(|place| subjects[*place] == Subject::Absent);
        name.map(|name| check_name("A name", name)).transpose()?;
        subjects[place.ok_or_else(flawed)?] =
            name.map_or(Subject::Default, |name| Subject::Named(name.into()));
    }
    match subjects {
        [Subject::Absent, Subject::Absent] => Err(flawed()),
        [user, client] => Ok(QuotaEntity { user, client }),
    }
}

/// The inverse of [`entity`].
pub(super) fn parts(
    entity: &QuotaEntity,
) -> impl Iterator<Item = (&'static str, Option<StrBytes>)> {
    TYPES
        .into_iter()
        .zip([&entity.user, &entity.client])
        .filter_map(|(kind, subject)| match subject {
            Subject::Absent => None,
            Subject::Default => Some((kind, None)),
            Subject::Named(name) => Some((kind, Some(name.to_string().into()))),
        })
}
