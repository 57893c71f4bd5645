//! What the three requests about ACLs share.

use dhara_replication::metadata::{AclFilter, Operation, PatternType, Permission, ResourceType};
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use crate::access::MAX_NAME_BYTES;
use crate::api::refusal::Failure;
use crate::api::verdicts::Verdict;
use crate::shard::Shard;

const ANY: i8 = 1;
const MATCH: i8 = 2;

pub(super) fn check_enabled(shard: &Shard) -> Verdict {
    let disabled = || {
        Failure::new(
            ResponseError::SecurityDisabled,
            "The broker runs without --authorize, so it has no ACLs.",
        )
    };
    shard.node.authorizes.then_some(()).ok_or_else(disabled)
}

/// A field's number as its value.
pub(super) fn known<T>(what: &str, number: i8, parse: fn(i8) -> Option<T>) -> Result<T, Failure> {
    parse(number)
        .ok_or_else(|| Failure::invalid_request(format!("An ACL has no {what} numbered {number}.")))
}

/// A filter from its resource type, pattern type, operation and permission, and its name, principal and host.
pub(super) fn filter(
    numbers: [i8; 4],
    texts: [&Option<StrBytes>; 3],
) -> Result<AclFilter, Failure> {
    fn unless_any<T>(
        what: &str,
        number: i8,
        parse: fn(i8) -> Option<T>,
    ) -> Result<Option<T>, Failure> {
        (number != ANY)
            .then(|| known(what, number, parse))
            .transpose()
    }
    if texts
        .into_iter()
        .flatten()
        .any(|text| text.len() > MAX_NAME_BYTES)
    {
        return Err(Failure::invalid_request(format!(
            "A filter's texts have at most {MAX_NAME_BYTES} bytes each."
        )));
    }
    let [resource_type, pattern_type, operation, permission] = numbers;
    let [name, principal, host] = texts.map(|text| text.as_deref().map(String::from));
    let matches_patterns = pattern_type == MATCH;
    let pattern_type = if matches_patterns { ANY } else { pattern_type };
    Ok(AclFilter {
        principal,
        resource_type: unless_any("resource type", resource_type, ResourceType::numbered)?,
        pattern_type: unless_any("pattern type", pattern_type, PatternType::numbered)?,
        name,
        matches_patterns,
        host,
        operation: unless_any("operation", operation, Operation::numbered)?,
        permission: unless_any("permission", permission, Permission::numbered)?,
    })
}

pub(super) fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}
