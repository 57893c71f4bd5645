//! A client as ACLs see it, and their verdicts. These are the rules of Kafka's standard authorizer.

use std::fmt;
use std::net::IpAddr;

use dhara_replication::metadata::{
    Acl, Acls, Operation, PatternType, Permission, ResourceType, WILDCARD,
};
use ipnet::IpNet;
use kafka_protocol::ResponseError;

const USER: &str = "User:";
const ANY_USER: &str = "User:*";
const ANONYMOUS: &str = "ANONYMOUS";
const MAX_LOGGED_BYTES: usize = 256;

/// What an operation is on.
#[derive(Clone, Copy, Debug)]
pub enum On<'a> {
    Cluster,
    Topic(&'a str),
    Group(&'a str),
    Transaction(&'a str),
}

impl<'a> On<'a> {
    pub const CLUSTER_NAME: &'static str = "kafka-cluster";

    fn parts(self) -> (ResourceType, &'a str) {
        match self {
            Self::Cluster => (ResourceType::Cluster, Self::CLUSTER_NAME),
            Self::Topic(name) => (ResourceType::Topic, name),
            Self::Group(name) => (ResourceType::Group, name),
            Self::Transaction(name) => (ResourceType::TransactionalId, name),
        }
    }

    pub fn denial(self) -> ResponseError {
        match self {
            Self::Cluster => ResponseError::ClusterAuthorizationFailed,
            Self::Topic(_) => ResponseError::TopicAuthorizationFailed,
            Self::Group(_) => ResponseError::GroupAuthorizationFailed,
            Self::Transaction(_) => ResponseError::TransactionalIdAuthorizationFailed,
        }
    }

    /// Those that a reply lists as authorized or not.
    pub fn operations(self) -> &'static [Operation] {
        use Operation::*;
        match self {
            Self::Cluster => &[
                Create,
                Alter,
                Describe,
                ClusterAction,
                DescribeConfigs,
                AlterConfigs,
                IdempotentWrite,
            ],
            Self::Topic(_) => &[
                Read,
                Write,
                Create,
                Delete,
                Alter,
                Describe,
                DescribeConfigs,
                AlterConfigs,
            ],
            Self::Group(_) => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Self::Transaction(_) => &[Write, Describe],
        }
    }
}

impl fmt::Display for On<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, name) = self.parts();
        write!(f, "{kind:?} {:?}", clipped(name))
    }
}

fn clipped(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_LOGGED_BYTES)]
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    principal: Box<str>,
    pub address: IpAddr,
}

impl Caller {
    /// With no `user`, it has not logged in.
    pub fn new(user: Option<&str>, address: IpAddr) -> Self {
        let principal = [USER, user.unwrap_or(ANONYMOUS)].concat().into();
        Self { principal, address }
    }

    pub fn principal(&self) -> &str {
        &self.principal
    }

    pub fn user(&self) -> &str {
        &self.principal[USER.len()..]
    }

    /// Whether some entry allows it, and none denies it.
    pub fn may(&self, acls: &Acls, operation: Operation, on: On<'_>) -> bool {
        let ((kind, name), mut allowed, mut denied) = (on.parts(), false, false);
        for principal in [self.principal(), ANY_USER] {
            acls.visit(principal, kind, name, |acl| match acl.permission {
                Permission::Allow => allowed = allowed || self.is_bound_by(acl, operation),
                Permission::Deny => denied = denied || self.is_bound_by(acl, operation),
            });
        }
        allowed && !denied
    }

    /// Whether there could be a topic that it may write to.
    pub fn may_write_somewhere(&self, acls: &Acls) -> bool {
        let mut own = acls.of(&self.principal).iter().chain(acls.of(ANY_USER));
        own.any(|acl| {
            // No literal pattern has the name that stands for a prefix's topics.
            let tail = if acl.pattern_type == PatternType::Prefixed {
                "\0"
            } else {
                ""
            };
            (acl.resource_type, acl.permission) == (ResourceType::Topic, Permission::Allow)
                && self.is_bound_by(acl, Operation::Write)
                && self.may(
                    acls,
                    Operation::Write,
                    On::Topic(&[&*acl.name, tail].concat()),
                )
        })
    }

    fn is_bound_by(&self, acl: &Acl, wanted: Operation) -> bool {
        use Operation::*;
        let is_implied = matches!(
            (acl.operation, wanted),
            (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
        );
        let covers = [All, wanted].contains(&acl.operation)
            || (is_implied && acl.permission == Permission::Allow);
        covers
            && (*acl.host == *WILDCARD
                || address_range(&acl.host).is_some_and(|it| it.contains(&self.address)))
    }
}

/// What an entry's host stands for, if it is an address or a range such as `10.0.0.0/8`.
pub fn address_range(host: &str) -> Option<IpNet> {
    let one = host.parse::<IpAddr>().map(|it| it.to_canonical().into());
    one.ok().or_else(|| host.parse().ok())
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} at {}", clipped(&self.principal), self.address)
    }
}

#[cfg(test)]
mod tests {
    use dhara_replication::metadata::{AccessChange, Image, Record};

    use super::Operation::*;
    use super::*;

    /// Each is `+` or `-`, an operation's number, a user, a host, and a topic or with `..` a prefix.
    fn acls(entries: &[&str]) -> Acls {
        let parse = |entry: &&str| {
            let words = Vec::from_iter(entry.split(' '));
            let prefix = words[4].strip_suffix("..");
            Acl {
                permission: if words[0] == "+" {
                    Permission::Allow
                } else {
                    Permission::Deny
                },
                operation: Operation::numbered(words[1].parse().unwrap()).unwrap(),
                principal: format!("User:{}", words[2]).into(),
                host: words[3].into(),
                resource_type: ResourceType::Topic,
                pattern_type: prefix.map_or(PatternType::Literal, |_| PatternType::Prefixed),
                name: prefix.unwrap_or(words[4]).into(),
            }
            .into()
        };
        let (mut image, added) = (Image::default(), entries.iter().map(parse).collect());
        image.apply(
            &Record::Access(AccessChange::AddAcls(added)),
            &mut Vec::new(),
        );
        image.access().acls.clone()
    }

    fn ann() -> Caller {
        Caller::new(Some("ann"), [10, 1, 2, 3].into())
    }

    #[test]
    fn it_takes_an_allowance_and_no_denial() {
        let cases: [(&[&str], Operation, bool); 16] = [
            (&[], Read, false),
            (&["+ 3 ann * orders"], Read, true),
            (&["+ 3 ann * orders"], Write, false),
            (
                &["+ 3 bob * orders", "+ 3 ann * order", "+ 3 ann * ordersx.."],
                Read,
                false,
            ),
            (&["+ 2 * * *"], Write, true),
            (&["+ 3 ann * ord.."], Describe, true),
            (&["+ 3 ann * *.."], Read, false),
            (&["+ 5 ann * orders"], Describe, false),
            (&["+ 11 ann * orders"], DescribeConfigs, true),
            (&["+ 2 ann * orders", "- 3 * * o.."], Read, false),
            (&["+ 2 ann * orders", "- 3 * * o.."], Describe, true),
            (&["+ 3 ann * orders", "- 2 ann 10.1.2.4 *"], Read, true),
            (&["+ 3 ann 10.1.2.3 orders"], Read, true),
            (&["+ 3 ann ::ffff:10.1.2.3 orders"], Read, true),
            (&["+ 3 ann 10.0.0.0/8 orders"], Read, true),
            (
                &["+ 3 ann 10.0.0.0/16 orders", "+ 3 ann host orders"],
                Read,
                false,
            ),
        ];
        for (entries, operation, expected) in cases {
            let acls = acls(entries);
            assert_eq!(
                ann().may(&acls, operation, On::Topic("orders")),
                expected,
                "{entries:?} {operation:?}"
            );
            assert!(!ann().may(&acls, operation, On::Group("orders")));
        }
    }

    #[test]
    fn writing_somewhere_takes_an_allowance_that_no_denial_covers() {
        let cases: [(&[&str], bool); 6] = [
            (&["+ 3 ann * a"], false),
            (&["+ 4 * * a"], true),
            (&["+ 4 ann * ab..", "- 4 ann * ab"], true),
            (&["+ 4 ann * ab..", "- 2 ann * a.."], false),
            (&["+ 4 ann * *", "- 4 ann * a.."], true),
            (&["+ 4 ann * a", "- 4 * * *"], false),
        ];
        for (entries, expected) in cases {
            assert_eq!(
                ann().may_write_somewhere(&acls(entries)),
                expected,
                "{entries:?}"
            );
        }
    }
}
