//! What a call can fail with, worded for the person who ran the tool.

use std::io;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::wire::WireError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot connect to {address}: {cause}")]
    Connect { address: String, cause: io::Error },
    #[error("{address} did not answer within {timeout:.1?}")]
    TimedOut { address: String, timeout: Duration },
    #[error("{address} closed the connection")]
    Closed { address: String },
    #[error("lost the connection to {address}: {cause}")]
    Io { address: String, cause: io::Error },
    #[error("cannot talk to {address}: {cause}")]
    Tls { address: String, cause: io::Error },
    #[error("cannot talk to {address}: {cause}")]
    Wire { address: String, cause: WireError },
    #[error("{address} serves no version of {api} that this client speaks")]
    Unsupported { address: String, api: String },
    /// The broker answered with an error code. The connection is still good.
    #[error("cannot {action}: {}{detail}", error_name(*code))]
    Refused {
        action: String,
        code: i16,
        detail: String,
    },
}

impl Error {
    /// The broker's error code, if this is a refusal.
    pub fn code(&self) -> Option<ResponseError> {
        match self {
            Self::Refused { code, .. } => ResponseError::try_from_code(*code),
            _ => None,
        }
    }

    /// Whether the same call on the same connection may succeed a little later.
    pub fn is_retriable(&self) -> bool {
        self.code().is_some_and(|code| code.is_retriable())
    }

    /// Turns a reply's error code and message into a refusal to do `action`.
    pub fn check(
        code: i16,
        message: Option<&StrBytes>,
        action: impl FnOnce() -> String,
    ) -> Result<(), Self> {
        if code == 0 {
            return Ok(());
        }
        let message = message.filter(|message| !message.is_empty());
        Err(Self::Refused {
            action: action(),
            code,
            detail: message.map_or_else(String::new, |message| format!(" ({message})")),
        })
    }
}

/// Kafka's name for an error code, such as `NOT_LEADER_OR_FOLLOWER`.
pub fn error_name(code: i16) -> String {
    let camel_case = match ResponseError::try_from_code(code) {
        None => return "NONE".to_owned(),
        Some(ResponseError::Unknown(_)) => return format!("ERROR_{code}"),
        Some(error) => format!("{error:?}"),
    };
    let mut name = String::new();
    for letter in camel_case.chars() {
        if letter.is_ascii_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(letter.to_ascii_uppercase());
    }
    name
}
