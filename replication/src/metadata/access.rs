//! Who may come in, what they may do and how fast: users, ACLs and quotas.
//!
//! These types are stored inside metadata records: changing a field changes the format level.

use std::fmt;
use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::{Acl, Acls, Record};

/// What a map's entry costs beside its texts.
const ENTRY_BYTES: usize = 128;

/// Bytes that are never printed.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hidden(pub Vec<u8>);

impl fmt::Debug for Hidden {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

/// A user, and one of SCRAM's hashes by its number in Kafka's protocol.
pub type CredentialKey = (Arc<str>, i8);

/// What checks a password, and is not enough to log in with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    pub iterations: u32,
    pub salt: Hidden,
    pub stored_key: Hidden,
    pub server_key: Hidden,
}

/// What a quota says of the user, or of the client id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Subject {
    /// It is not looked at, so all share the quota.
    Absent,
    /// Each one that has no quota of its own gets one like this.
    Default,
    Named(Arc<str>),
}

/// Whom a quota is for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct QuotaEntity {
    pub user: Subject,
    pub client: Subject,
}

/// What a quota limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Traffic {
    Produce,
    Fetch,
}

pub type QuotaKey = (QuotaEntity, Traffic);

/// In bytes a second.
pub type Quotas = OrdMap<QuotaKey, u64>;

/// One decided change to [`Access`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AccessChange {
    AddAcls(Vec<Arc<Acl>>),
    RemoveAcls(Vec<Arc<Acl>>),
    SetCredential(CredentialKey, Option<Arc<Credential>>),
    SetDecoyKey(Hidden),
    /// In bytes a second.
    SetQuota(QuotaKey, Option<u64>),
}

/// A clone shares everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Access {
    pub acls: Acls,
    pub credentials: OrdMap<CredentialKey, Arc<Credential>>,
    /// Makes up the salts of users that do not exist, alike on every node. It comes with the first user.
    pub decoy_key: Option<Hidden>,
    pub quotas: Quotas,
    /// Of the credentials and the quotas.
    other_bytes: usize,
}

impl Access {
    pub(crate) fn memory_bytes(&self) -> usize {
        self.acls.memory_bytes() + self.other_bytes
    }

    pub(super) fn apply(&mut self, change: &AccessChange) {
        match change {
            AccessChange::AddAcls(acls) => acls.iter().for_each(|acl| self.acls.insert(acl)),
            AccessChange::RemoveAcls(acls) => self.acls.remove(acls),
            AccessChange::SetDecoyKey(key) => self.decoy_key = Some(key.clone()),
            AccessChange::SetCredential(key, new) => {
                let bytes = |it: &Arc<Credential>| {
                    2 * ENTRY_BYTES + key.0.len() + it.salt.0.len() + 2 * it.stored_key.0.len()
                };
                set(
                    &mut self.credentials,
                    key,
                    new,
                    &mut self.other_bytes,
                    bytes,
                );
            }
            AccessChange::SetQuota(key, new) => {
                let length = |subject: &Subject| match subject {
                    Subject::Named(name) => name.len(),
                    _ => 0,
                };
                let bytes = |_: &u64| ENTRY_BYTES + length(&key.0.user) + length(&key.0.client);
                set(&mut self.quotas, key, new, &mut self.other_bytes, bytes);
            }
        }
    }

    /// Those that rebuild this from the default.
    pub(super) fn records(&self) -> impl Iterator<Item = Record> {
        let acls = Some(Vec::from_iter(self.acls.iter().cloned())).filter(|all| !all.is_empty());
        let credentials = self.credentials.iter();
        let quotas = self.quotas.iter();
        (acls.map(AccessChange::AddAcls).into_iter())
            .chain(self.decoy_key.clone().map(AccessChange::SetDecoyKey))
            .chain(
                credentials
                    .map(|(key, it)| AccessChange::SetCredential(key.clone(), Some(it.clone()))),
            )
            .chain(quotas.map(|(key, rate)| AccessChange::SetQuota(key.clone(), Some(*rate))))
            .map(Record::Access)
    }
}

fn set<K: Ord + Clone, V: Clone>(
    map: &mut OrdMap<K, V>,
    key: &K,
    new: &Option<V>,
    total_bytes: &mut usize,
    bytes: impl Fn(&V) -> usize,
) {
    let old = match new {
        Some(new) => map.insert(key.clone(), new.clone()),
        None => map.remove(key),
    };
    *total_bytes += new.as_ref().map_or(0, &bytes);
    *total_bytes -= old.as_ref().map_or(0, &bytes);
}
