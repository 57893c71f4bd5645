//! What two nodes say first on every socket between them: a [`Greeting`], and its [`Answer`].
//!
//! Nodes of any two releases must understand each other this far, so the layout never changes:
//!
//! | Bytes | Holds |
//! |---|---|
//! | 8 | `DHARAHI?` in a greeting, `DHARAHI!` in an answer |
//! | 4 and 4 | The lowest and the highest protocol version that the sender speaks, little-endian |
//! | 4 | The length of the body, at most 1,024 |
//! | the rest | The body, in postcard's format. A later version may only add fields at its end |
//!
//! Parsing says how many bytes are missing, so a reader never takes any that follow.

use std::ops::RangeInclusive;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::link::Route;
use crate::metadata::Founding;

const MAX_BODY_BYTES: usize = 1024;
const HEADER_BYTES: usize = 20;
const GREETING_MAGIC: &[u8; 8] = b"DHARAHI?";
const ANSWER_MAGIC: &[u8; 8] = b"DHARAHI!";
/// Of a stranger's cluster id, as a refusal quotes it.
const MAX_QUOTED_CHARS: usize = 40;

/// How the reason begins when a node is refused because its cluster has gone on without it. That node
/// must end even if it has a quorum, so these words are part of the protocol.
pub(crate) const SUPERSEDED: &str = "the cluster has been refounded";

/// What a socket is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// The controller's messages, from the node that dialled.
    Control,
    Replication(Route),
    /// Questions for the console and the metrics, to the node with this id. Since protocol 3.
    Inspection(i32),
}

/// What the dialling node says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Greeting {
    pub protocols: RangeInclusive<u32>,
    /// With the mark of any refounding. `None` until the node has founded or joined a cluster.
    pub cluster_id: Option<String>,
    pub node: i32,
    pub purpose: Purpose,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    /// With the highest version that both speak.
    Welcome(u32),
    /// The reason is text, so that an older release can show a newer one's. It is final if trying
    /// again cannot help.
    Refused { reason: String, is_final: bool },
}

/// What a node knows of itself when it greets or answers.
#[derive(Clone, Debug)]
pub struct Identity {
    pub protocols: RangeInclusive<u32>,
    pub cluster_id: Option<String>,
    pub node: i32,
    /// The broker epoch of this start, once it is registered.
    pub epoch: Option<i64>,
    pub shards: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Parsed<T> {
    Whole(T),
    /// At least this many more bytes belong to it.
    Lacks(usize),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Garbage {
    #[error("it does not speak Dhara's peer protocol. Is a client port mistaken for a peer port?")]
    Foreign,
    #[error("its greeting claims {0} bytes, and the limit is {MAX_BODY_BYTES}")]
    TooLong(usize),
    #[error("its greeting is malformed")]
    Malformed,
}

impl Greeting {
    pub fn encode(&self) -> Vec<u8> {
        let body = (&self.cluster_id, self.node, self.purpose);
        encode(GREETING_MAGIC, &self.protocols, &body)
    }

    pub fn parse(bytes: &[u8]) -> Result<Parsed<Self>, Garbage> {
        parse(GREETING_MAGIC, bytes, |protocols, body| {
            let (cluster_id, node, purpose) = body;
            Self {
                protocols,
                cluster_id,
                node,
                purpose,
            }
        })
    }
}

impl Answer {
    pub fn encode(&self, protocols: &RangeInclusive<u32>) -> Vec<u8> {
        encode(ANSWER_MAGIC, protocols, self)
    }

    pub fn parse(bytes: &[u8]) -> Result<Parsed<Self>, Garbage> {
        parse(ANSWER_MAGIC, bytes, |_, answer| answer)
    }
}

impl Identity {
    pub fn greet(&self, purpose: Purpose) -> Greeting {
        Greeting {
            protocols: self.protocols.clone(),
            cluster_id: self.cluster_id.clone(),
            node: self.node,
            purpose,
        }
    }

    /// A refusal's reason names both nodes, and reads the same in the log of either.
    pub fn answer(&self, greeting: &Greeting) -> Answer {
        let (us, them) = (self.node, greeting.node);
        let refuse = |reason, is_final| Answer::Refused { reason, is_final };
        let (ours, theirs) = (&self.protocols, &greeting.protocols);
        let version = *ours.end().min(theirs.end());
        if !ours.contains(&version) || !theirs.contains(&version) {
            let show =
                |range: &RangeInclusive<u32>| format!("{} to {}", range.start(), range.end());
            let reason = format!(
                "there is no protocol version in common: node {them} speaks {} and node {us} \
                 speaks {}. Upgrade one release at a time",
                show(theirs),
                show(ours)
            );
            return refuse(reason, true);
        }
        if let (Some(ours), Some(theirs)) = (&self.cluster_id, &greeting.cluster_id)
            && ours != theirs
        {
            return refuse_stranger((us, Founding::parse(ours)), (them, Founding::parse(theirs)));
        }
        match greeting.purpose {
            Purpose::Replication(route)
                if (route.node, Some(route.node_epoch)) != (us, self.epoch)
                    || route.shard >= self.shards
                    || greeting.cluster_id.is_none() =>
            {
                let reason = format!(
                    "node {them} asked for shard {} of node {} in epoch {}, which is not here",
                    route.shard, route.node, route.node_epoch
                );
                refuse(reason, false)
            }
            Purpose::Inspection(node) if node != us || greeting.cluster_id.is_none() => refuse(
                format!("node {them} asked for node {node}, which is not here"),
                false,
            ),
            _ => Answer::Welcome(version),
        }
    }
}

fn refuse_stranger((us, ours): (i32, Founding), (them, theirs): (i32, Founding)) -> Answer {
    let superseded = |new: i32, old: i32| {
        format!(
            "{SUPERSEDED}: node {new} has the new metadata, and node {old} the old. Stop node \
             {old}, and run `dhara recover rejoin` on its data folder"
        )
    };
    let (reason, is_final) = if ours.cluster_id != theirs.cluster_id {
        let theirs = String::from_iter(theirs.cluster_id.escape_debug().take(MAX_QUOTED_CHARS));
        let reason = format!(
            "node {them} belongs to another cluster, {theirs}, and node {us} to cluster {}. \
             Correct --voters, or give the stray node an empty data folder",
            ours.cluster_id
        );
        (reason, true)
    } else if ours > theirs {
        (superseded(us, them), true)
    } else {
        // Only an answer to its own call ends this node. A caller may be a copy under test elsewhere.
        (superseded(them, us), false)
    };
    Answer::Refused { reason, is_final }
}

fn encode(magic: &[u8; 8], protocols: &RangeInclusive<u32>, body: &impl Serialize) -> Vec<u8> {
    let body = postcard::to_stdvec(body).expect("plain data");
    let numbers = [*protocols.start(), *protocols.end(), body.len() as u32];
    [magic, numbers.map(u32::to_le_bytes).as_flattened(), &body].concat()
}

fn parse<B: DeserializeOwned, T>(
    magic: &[u8; 8],
    bytes: &[u8],
    build: impl FnOnce(RangeInclusive<u32>, B) -> T,
) -> Result<Parsed<T>, Garbage> {
    if bytes.iter().zip(magic).any(|(byte, magic)| byte != magic) {
        return Err(Garbage::Foreign);
    }
    let Some((header, body)) = bytes.split_first_chunk::<HEADER_BYTES>() else {
        return Ok(Parsed::Lacks(HEADER_BYTES - bytes.len()));
    };
    let number = |place: usize| u32::from_le_bytes(header.as_chunks().0[place]);
    let length = number(4) as usize;
    if length > MAX_BODY_BYTES {
        return Err(Garbage::TooLong(length));
    }
    let Some(body) = body.get(..length) else {
        return Ok(Parsed::Lacks(length - body.len()));
    };
    let (body, _) = postcard::take_from_bytes(body).map_err(|_| Garbage::Malformed)?;
    Ok(Parsed::Whole(build(number(2)..=number(3), body)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::link::Lane;

    fn node(id: i32, protocols: RangeInclusive<u32>, cluster_id: Option<&str>) -> Identity {
        Identity {
            protocols,
            cluster_id: cluster_id.map(String::from),
            node: id,
            epoch: Some(7),
            shards: 2,
        }
    }

    fn link(node: i32, node_epoch: i64, shard: u32) -> Purpose {
        Purpose::Replication(Route {
            node,
            node_epoch,
            shard,
            lane: Lane::CatchUp,
        })
    }

    #[test]
    fn the_layout_never_changes() {
        assert_eq!(
            node(3, 1..=2, Some("c")).greet(link(1, 7, 1)).encode(),
            b"DHARAHI?\x01\0\0\0\x02\0\0\0\x09\0\0\0\x01\x01c\x06\x01\x02\x0e\x01\x01"
        );
        assert_eq!(
            Answer::Welcome(2).encode(&(1..=2)),
            b"DHARAHI!\x01\0\0\0\x02\0\0\0\x02\0\0\0\0\x02"
        );
    }

    #[test]
    fn a_reader_is_never_led_past_the_end_and_skips_later_fields() {
        let greeting = node(3, 1..=2, Some("c")).greet(Purpose::Control);
        let mut bytes = [&greeting.encode()[..], b"new"].concat();
        bytes[16] += 3;
        for length in 0..bytes.len() {
            let parsed = Greeting::parse(&bytes[..length]);
            assert!(matches!(parsed, Ok(Parsed::Lacks(n)) if n > 0 && length + n <= bytes.len()));
        }
        assert_eq!(Greeting::parse(&bytes), Ok(Parsed::Whole(greeting)));
    }

    #[test]
    fn each_greeting_gets_its_answer() {
        let (host, control) = (node(1, 2..=4, Some("ours")), Purpose::Control);
        let (ours, long) = (Some("ours"), "\u{1}".repeat(1000));
        for (protocols, cluster_id, purpose, expected) in [
            (1..=3, ours, control, Ok(3)),
            (4..=9, None, control, Ok(4)),
            (2..=2, ours, link(1, 7, 1), Ok(2)),
            (1..=1, ours, control, Err(("no protocol version", true))),
            (5..=6, ours, control, Err(("speaks 5 to 6", true))),
            (2..=4, Some(&long), control, Err(("another cluster", true))),
            (
                2..=4,
                Some("ours+9+1"),
                control,
                Err(("node 1 the old", false)),
            ),
            (
                2..=4,
                Some("ours+-9+1"),
                control,
                Err(("node 2 the old", true)),
            ),
            (
                2..=4,
                Some("ours+x"),
                control,
                Err(("another cluster", true)),
            ),
            (2..=4, ours, link(2, 7, 1), Err(("not here", false))),
            (2..=4, ours, link(1, 6, 1), Err(("not here", false))),
            (2..=4, ours, link(1, 7, 2), Err(("not here", false))),
            (2..=4, None, link(1, 7, 1), Err(("not here", false))),
        ] {
            let answer = host.answer(&node(2, protocols, cluster_id).greet(purpose));
            let parsed = Answer::parse(&answer.encode(&host.protocols));
            assert_eq!(parsed, Ok(Parsed::Whole(answer.clone())));
            match (answer, expected) {
                (Answer::Refused { reason, is_final }, Err(expected)) => {
                    assert!(reason.contains(expected.0), "{reason}");
                    assert_eq!(is_final, expected.1, "{reason}");
                }
                (answer, expected) => assert_eq!(Ok(answer), expected.map(Answer::Welcome)),
            }
        }
    }

    #[test]
    fn garbage_is_known_as_soon_as_it_shows() {
        let huge = [&GREETING_MAGIC[..], &[0xff; 12]].concat();
        let empty = [&GREETING_MAGIC[..], &[0; 12]].concat();
        assert_eq!(Greeting::parse(b"G"), Err(Garbage::Foreign));
        assert_eq!(Answer::parse(&empty), Err(Garbage::Foreign));
        assert_eq!(Greeting::parse(&empty), Err(Garbage::Malformed));
        assert!(matches!(Greeting::parse(&huge), Err(Garbage::TooLong(_))));
    }

    proptest! {
        #[test]
        fn any_body_is_parsed_or_refused(body in prop::collection::vec(any::<u8>(), 0..40)) {
            let length = (body.len() as u32).to_le_bytes();
            let bytes = [&GREETING_MAGIC[..], &[1; 8], &length, &body].concat();
            let parsed = Greeting::parse(&bytes);
            prop_assert!(matches!(parsed, Ok(Parsed::Whole(_)) | Err(Garbage::Malformed)));
        }
    }
}
