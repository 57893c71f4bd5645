//! Who gets in, what they may do, and how fast. Nothing here does I/O, and only the check of a token
//! reads a clock.
//!
//! | Module | Owns |
//! |---|---|
//! | `door` | Which connections a node keeps when there are too many |
//! | `entrance` | The addresses that go with the listener that a client came by |
//! | `sasl`, `tokens` | Logins |
//! | `caller` | What ACLs let a principal do |
//! | `quota` | Whose quota a client draws on, and how long it must wait |

mod caller;
pub mod door;
mod entrance;
pub mod quota;
pub mod sasl;
mod tokens;

pub use self::caller::{Caller, On, address_range};
pub use self::entrance::Entrance;
pub use self::tokens::TokenKeys;

/// The longest name of a user, or of anything in an ACL or a quota.
pub const MAX_NAME_BYTES: usize = 2048;
