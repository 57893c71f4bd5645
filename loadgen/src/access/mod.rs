//! What a cluster is given so that the cost of its guards can be measured: ACLs, a quota, and a crowd
//! of connections that do nothing.

mod acls;
mod crowd;
mod quota;

pub use self::acls::AclsArgs;
pub use self::crowd::CrowdArgs;
pub use self::quota::QuotaArgs;

/// For each step of any of them.
const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(30);
