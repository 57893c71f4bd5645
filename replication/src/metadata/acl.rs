//! Access control entries, kept so that those which bear on a request are found by a few binary searches.
//!
//! These types are stored inside metadata records: changing a field changes the format level. The
//! numbers are those of Kafka's protocol.

use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

/// The name of a literal pattern that matches every resource, and the host that is any.
pub const WILDCARD: &str = "*";

macro_rules! numbered {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $number:literal),* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $name { $($variant = $number),* }

        impl $name {
            pub fn numbered(number: i8) -> Option<Self> {
                [$(Self::$variant),*].into_iter().find(|it| *it as i8 == number)
            }
        }
    };
}

numbered! {
    /// No request here is about a token or a user, but tools copy such entries between clusters.
    ResourceType { Topic = 2, Group = 3, Cluster = 4, TransactionalId = 5, DelegationToken = 6, User = 7 }
}
numbered! { PatternType { Literal = 3, Prefixed = 4 } }
numbered! { Permission { Deny = 2, Allow = 3 } }
numbered! {
    Operation {
        All = 2, Read = 3, Write = 4, Create = 5, Delete = 6, Alter = 7, Describe = 8, ClusterAction = 9,
        DescribeConfigs = 10, AlterConfigs = 11, IdempotentWrite = 12, CreateTokens = 13, DescribeTokens = 14,
        TwoPhaseCommit = 15
    }
}

/// One entry. They are ordered by these fields, in this order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Acl {
    pub principal: Arc<str>,
    pub resource_type: ResourceType,
    pub pattern_type: PatternType,
    pub name: Box<str>,
    pub host: Box<str>,
    pub operation: Operation,
    pub permission: Permission,
}

/// Picks entries out. What is `None` may be anything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AclFilter {
    pub principal: Option<String>,
    pub resource_type: Option<ResourceType>,
    pub pattern_type: Option<PatternType>,
    pub name: Option<String>,
    /// It picks every pattern that matches `name`, and not only those that are spelled so.
    pub matches_patterns: bool,
    pub host: Option<String>,
    pub operation: Option<Operation>,
    pub permission: Option<Permission>,
}

impl Acl {
    pub(crate) fn memory_bytes(&self) -> usize {
        size_of::<Self>() + 64 + self.principal.len() + self.name.len() + self.host.len()
    }

    fn pattern(&self) -> (ResourceType, PatternType, &str) {
        (self.resource_type, self.pattern_type, &self.name)
    }
}

impl AclFilter {
    pub fn picks(&self, acl: &Acl) -> bool {
        let has_name = |name: &str| match (self.matches_patterns, acl.pattern_type) {
            (false, _) => *acl.name == *name,
            (true, PatternType::Literal) => *acl.name == *name || *acl.name == *WILDCARD,
            (true, PatternType::Prefixed) => name.starts_with(&*acl.name),
        };
        self.resource_type.is_none_or(|it| it == acl.resource_type)
            && self.pattern_type.is_none_or(|it| it == acl.pattern_type)
            && self.operation.is_none_or(|it| it == acl.operation)
            && self.permission.is_none_or(|it| it == acl.permission)
            && self.name.as_deref().is_none_or(has_name)
            && self.host.as_deref().is_none_or(|it| *it == *acl.host)
            && (self.principal.as_deref()).is_none_or(|it| *it == *acl.principal)
    }
}

/// Every entry. A clone shares them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Acls {
    /// Each list is in order, and not empty.
    by_principal: OrdMap<Arc<str>, Arc<Vec<Arc<Acl>>>>,
    memory_bytes: usize,
}

impl Acls {
    /// In order.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Acl>> {
        self.by_principal.values().flat_map(|all| all.iter())
    }

    /// Those that name exactly this principal, in order.
    pub fn of(&self, principal: &str) -> &[Arc<Acl>] {
        self.by_principal.get(principal).map_or(&[], |all| all)
    }

    pub fn contains(&self, acl: &Acl) -> bool {
        let all = self.of(&acl.principal);
        all.binary_search_by(|it| Acl::cmp(it, acl)).is_ok()
    }

    /// Whether the two are known, in constant time, to be the same. It holds for a clone until one changes.
    pub fn is_shared_with(&self, other: &Self) -> bool {
        self.by_principal.ptr_eq(&other.by_principal)
    }

    /// Shows `visit` each of a principal's entries whose pattern matches a resource.
    pub fn visit(
        &self,
        principal: &str,
        kind: ResourceType,
        name: &str,
        mut visit: impl FnMut(&Acl),
    ) {
        let all = self.of(principal);
        for literal in [name, WILDCARD] {
            (with_pattern(all, (kind, PatternType::Literal, literal)).iter())
                .for_each(|it| visit(it));
        }
        let group = (kind, PatternType::Prefixed);
        let first = all.partition_point(|it| (it.resource_type, it.pattern_type) < group);
        let (mut prefixed, mut stem) = (&all[first..], name);
        // The last entry that is not after the stem is a prefix, or shows how long one can be.
        loop {
            let end = prefixed.partition_point(|it| it.pattern() <= (group.0, group.1, stem));
            let Some((last, earlier)) = prefixed[..end].split_last() else {
                return;
            };
            let shared = stem
                .bytes()
                .zip(last.name.bytes())
                .take_while(|(a, b)| a == b)
                .count();
            if shared == last.name.len() {
                visit(last);
            }
            (prefixed, stem) = (earlier, &stem[..stem.floor_char_boundary(shared)]);
        }
    }

    /// Runs of entries that hold all which the filter picks, in order.
    pub fn candidates<'a>(&'a self, filter: &'a AclFilter) -> impl Iterator<Item = &'a [Arc<Acl>]> {
        let one = filter.principal.as_deref().map(|it| self.of(it));
        let all = one
            .is_none()
            .then(|| self.by_principal.values().map(|all| &all[..]));
        (one.into_iter().chain(all.into_iter().flatten())).map(|all| {
            match (filter.resource_type, filter.pattern_type, &filter.name) {
                (Some(kind), Some(pattern), Some(name)) if !filter.matches_patterns => {
                    with_pattern(all, (kind, pattern, name))
                }
                _ => all,
            }
        })
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    pub(super) fn insert(&mut self, acl: &Arc<Acl>) {
        let all = Arc::make_mut(self.by_principal.entry(acl.principal.clone()).or_default());
        if let Err(place) = all.binary_search(acl) {
            all.insert(place, acl.clone());
            self.memory_bytes += acl.memory_bytes();
        }
    }

    /// From the last on, so that a run in order moves few of the others.
    pub(super) fn remove(&mut self, doomed: &[Arc<Acl>]) {
        for acl in doomed.iter().rev() {
            let Ok(place) = self.of(&acl.principal).binary_search(acl) else {
                continue;
            };
            let all = self
                .by_principal
                .get_mut(&acl.principal)
                .expect("just found");
            self.memory_bytes -= Arc::make_mut(all).remove(place).memory_bytes();
            if all.is_empty() {
                self.by_principal.remove(&acl.principal);
            }
        }
    }
}

fn with_pattern<'a>(
    all: &'a [Arc<Acl>],
    pattern: (ResourceType, PatternType, &str),
) -> &'a [Arc<Acl>] {
    let rest = &all[all.partition_point(|it| it.pattern() < pattern)..];
    &rest[..rest.iter().take_while(|it| it.pattern() == pattern).count()]
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_searches_find_what_a_scan_does() {
        for seed in 0..200 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let name = |rng: &mut fastrand::Rng| -> String {
                (0..rng.usize(1..5))
                    .map(|_| ['a', 'é', 'è', '*'][rng.usize(..4)])
                    .collect()
            };
            let (mut acls, mut model) = (Acls::default(), BTreeSet::new());
            for _ in 0..150 {
                let acl = Arc::new(Acl {
                    principal: ["User:a", "User:b"][rng.usize(..2)].into(),
                    resource_type: ResourceType::numbered(rng.i8(2..5)).unwrap(),
                    pattern_type: PatternType::numbered(rng.i8(3..5)).unwrap(),
                    name: name(rng).into(),
                    host: WILDCARD.into(),
                    operation: Operation::numbered(rng.i8(2..4)).unwrap(),
                    permission: Permission::Allow,
                });
                match model.insert(acl.clone()) {
                    true => acls.insert(&acl),
                    false => acls.remove(&[model.take(&acl).unwrap()]),
                }
            }
            assert!(acls.iter().eq(&model), "seed {seed}");
            assert_eq!(
                acls.memory_bytes,
                model.iter().map(|it| it.memory_bytes()).sum()
            );
            for _ in 0..30 {
                let (name, mut found) = (name(rng), BTreeSet::new());
                acls.visit("User:a", ResourceType::Group, &name, |it| {
                    _ = found.insert(it.clone())
                });
                let mut filter = AclFilter {
                    principal: Some("User:a".into()),
                    resource_type: Some(ResourceType::Group),
                    name: Some(name),
                    matches_patterns: true,
                    ..AclFilter::default()
                };
                let scanned = model.iter().filter(|it| filter.picks(it));
                assert!(found.iter().eq(scanned.map(Arc::as_ref)), "seed {seed}");

                (filter.matches_patterns, filter.principal) = (false, None);
                filter.pattern_type = Some(PatternType::Prefixed);
                let scanned = model.iter().filter(|it| filter.picks(it));
                assert!(
                    acls.candidates(&filter).flatten().eq(scanned),
                    "seed {seed}"
                );
            }
        }
    }
}
