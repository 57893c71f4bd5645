//! Why a batch was not accepted, in the terms that a Produce response has for it.

/// The reason to refuse a batch. All of its records are refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    /// Decides the error code.
    pub kind: RefusalKind,
    /// For the producer's log.
    pub message: String,
    /// The index and fault of each record to blame, up to
    /// [`MAX_RECORD_ERRORS`](super::MAX_RECORD_ERRORS). Empty if the fault is the whole batch's.
    pub records: Vec<(i32, String)>,
}

/// One variant for each Kafka error code that a batch can earn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalKind {
    /// `CORRUPT_MESSAGE`: the bytes are damaged.
    Corrupt,
    /// `INVALID_RECORD`: the bytes are as the producer meant them, and break a rule.
    InvalidRecord,
    /// `MESSAGE_TOO_LARGE`, as sent or once inflated.
    TooLarge,
    /// `INVALID_TIMESTAMP`.
    InvalidTimestamp,
    /// `UNSUPPORTED_COMPRESSION_TYPE`.
    UnsupportedCodec,
}

impl RefusalKind {
    /// A refusal of this kind that blames no record.
    #[cold]
    pub(super) fn because(self, message: impl Into<String>) -> Refusal {
        Refusal {
            kind: self,
            message: message.into(),
            records: Vec::new(),
        }
    }
}
