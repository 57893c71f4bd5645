//! Changes to users, ACLs and quotas. The caller has validated names and values.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::draft::Draft;
use crate::controller::command::{
    MAX_ACCESS_BYTES, MAX_ACCESS_CHANGES, Outcome, QuotaChange, Refusal, UserChange,
};
use crate::metadata::{ACCESS_LEVEL, AccessChange, Acl, AclFilter, Hidden, Record};

/// The entries that one command's filters may be tried on. The controller does nothing else meanwhile.
const MAX_TRIED: usize = 2_000_000;

impl Draft {
    pub fn create_acls(&mut self, mut acls: Vec<Arc<Acl>>) -> Result<Outcome, Refusal> {
        self.check_changes(acls.len())?;
        let outcome = Outcome::Each(vec![Ok(()); acls.len()]);
        acls.retain(|acl| !self.image.access().acls.contains(acl));
        if !acls.is_empty() {
            acls.sort();
            self.push(Record::Access(AccessChange::AddAcls(acls)));
        }
        self.check_access_room(outcome)
    }

    pub fn delete_acls(&mut self, filters: &[AclFilter]) -> Result<Outcome, Refusal> {
        self.check_changes(filters.len())?;
        let (mut doomed, mut each, mut tried) = (BTreeSet::new(), Vec::new(), 0);
        for filter in filters {
            let mut own = Vec::new();
            for run in self.image.access().acls.candidates(filter) {
                tried += 1 + run.len();
                let picked = run.iter().filter(|acl| filter.picks(acl));
                own.extend(picked.filter(|acl| doomed.insert(*acl)).cloned());
            }
            if tried > MAX_TRIED {
                return Err(Refusal::TooManyChanges);
            }
            each.push(own);
        }
        if !doomed.is_empty() {
            let doomed = doomed.into_iter().cloned().collect();
            self.push(Record::Access(AccessChange::RemoveAcls(doomed)));
        }
        Ok(Outcome::DeletedAcls(each))
    }

    /// A user's changes are made together or not at all.
    pub fn alter_users(
        &mut self,
        changes: Vec<UserChange>,
        decoy_key: Hidden,
        only_if_first: bool,
    ) -> Result<Outcome, Refusal> {
        self.check_changes(changes.len())?;
        if only_if_first && !self.image.access().credentials.is_empty() {
            return Ok(Outcome::Each(Vec::new()));
        }
        if self.image.access().decoy_key.is_none() {
            self.push(Record::Access(AccessChange::SetDecoyKey(decoy_key)));
        }
        let results = changes.into_iter().map(|(user, changes)| {
            let has =
                |hash: i8| (self.image.access().credentials).contains_key(&(user.clone(), hash));
            if changes
                .iter()
                .any(|(hash, new)| new.is_none() && !has(*hash))
            {
                return Err(Refusal::NoSuchCredential);
            }
            for (hash, new) in changes {
                self.push(Record::Access(AccessChange::SetCredential(
                    (user.clone(), hash),
                    new,
                )));
            }
            Ok(())
        });
        let outcome = Outcome::Each(results.collect());
        self.check_access_room(outcome)
    }

    pub fn alter_quotas(&mut self, changes: Vec<QuotaChange>) -> Result<Outcome, Refusal> {
        self.check_changes(changes.len())?;
        let outcome = Outcome::Each(vec![Ok(()); changes.len()]);
        for (entity, rates) in changes {
            for (traffic, rate) in rates {
                let key = (entity.clone(), traffic);
                if self.image.access().quotas.get(&key) != rate.as_ref() {
                    self.push(Record::Access(AccessChange::SetQuota(key, rate)));
                }
            }
        }
        self.check_access_room(outcome)
    }

    fn check_changes(&self, count: usize) -> Result<(), Refusal> {
        self.check_level(ACCESS_LEVEL, "users, ACLs and quotas")?;
        (count <= MAX_ACCESS_CHANGES)
            .then_some(())
            .ok_or(Refusal::TooManyChanges)
    }

    /// A refusal undoes the whole command.
    fn check_access_room(&self, outcome: Outcome) -> Result<Outcome, Refusal> {
        let fits = self.image.access().memory_bytes() <= MAX_ACCESS_BYTES;
        fits.then_some(outcome).ok_or(Refusal::AccessTooLarge)
    }
}
