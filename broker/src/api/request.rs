//! A request on its way from a frame to a handler, and its response on the way back.

use std::fmt;
use std::rc::Rc;

use bytes::Bytes;
use dhara_net::budget::{Budget, Permit};
use dhara_net::guard::{self, Guarded};
use dhara_net::server::{Frame, Reply, RequestHeader};
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Encodable;

use super::SERVED;
use crate::shard::Shard;

/// What an array element of a request may cost: decoded, in the work on it, and in the response.
pub const ELEMENT_BYTES: usize = 256;
/// However small the budget, a request may name this many things. That is enough for the largest
/// topic that can be created at once.
const MIN_ELEMENTS: usize = 32_768;
const MAX_ELEMENTS: usize = 1 << 20;
/// About 250 partitions.
const WIDE_FETCH_BYTES: usize = 8 << 10;
const MAX_LOGGED_CLIENT_ID: usize = 100;

/// Why a request costs its client the connection.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Fault(String);

/// Who asked for what. It holds nothing of the frame.
#[derive(Clone)]
pub struct Envelope {
    pub api: ApiKey,
    pub version: i16,
    pub correlation_id: i32,
    client_id: ([u8; MAX_LOGGED_CLIENT_ID], usize),
}

/// A request for an API that is served. Its version is served too, unless it is ApiVersions.
pub struct Request {
    pub envelope: Envelope,
    pub client_id: Bytes,
    body: Bytes,
    /// For the memory of the frame, which decoded strings and records point into.
    pub frame_permit: Rc<Permit>,
}

impl Request {
    pub fn parse(Frame { mut bytes, permit }: Frame) -> Result<Self, Fault> {
        let malformed = || Fault("a request's header is malformed".into());
        let header = RequestHeader::take(&mut bytes).ok_or_else(malformed)?;
        let served = SERVED.iter().find(|(api, _)| *api as i16 == header.api_key);
        let Some(&(api, versions)) = served else {
            let (key, version) = (header.api_key, header.version);
            let name = ApiKey::try_from(key).map_or(format!("API {key}"), |api| format!("{api:?}"));
            let client = Quoted(&header.client_id);
            return Err(Fault(format!(
                "{name} v{version} from client {client} is not served"
            )));
        };
        let mut client_id = (
            [0; MAX_LOGGED_CLIENT_ID],
            MAX_LOGGED_CLIENT_ID.min(header.client_id.len()),
        );
        client_id.0[..client_id.1].copy_from_slice(&header.client_id[..client_id.1]);
        let envelope = Envelope {
            api,
            version: header.version,
            correlation_id: header.correlation_id,
            client_id,
        };
        if (versions.min..=versions.max).contains(&header.version) {
            (header.skip_tags(api, &mut bytes))
                .ok_or_else(|| envelope.fault("its header is malformed"))?;
        } else if api != ApiKey::ApiVersions {
            return Err(envelope.fault(format_args!("only versions {versions} are served")));
        }
        Ok(Self {
            envelope,
            client_id: header.client_id,
            body: bytes,
            frame_permit: Rc::new(permit),
        })
    }

    /// Without its header.
    pub fn bytes(&self) -> usize {
        self.body.len()
    }

    /// The budget that the work on this request is charged to.
    pub fn budget<'a>(&self, shard: &'a Shard) -> &'a Budget {
        match self.envelope.api {
            ApiKey::Fetch if self.body.len() >= WIDE_FETCH_BYTES => &shard.budgets.wide_polls,
            ApiKey::Fetch => &shard.budgets.polls,
            _ => &shard.budgets.work,
        }
    }

    /// Decodes the body once the shard can take more work, and gives a permit for that work.
    pub async fn decode<T: Guarded>(&self, shard: &Shard) -> Result<(T, Permit), Fault> {
        let work = self.budget(shard);
        let mut permit = work.acquire(0).await;
        let most = (work.capacity() / ELEMENT_BYTES).clamp(MIN_ELEMENTS, MAX_ELEMENTS);
        let decoded = guard::decode(self.body.clone(), self.envelope.version, most);
        let (body, elements) = decoded.map_err(|error| self.envelope.fault(error))?;
        permit.overdraw((elements + 1) * ELEMENT_BYTES);
        Ok((body, permit))
    }
}

impl Envelope {
    pub fn fault(&self, why: impl fmt::Display) -> Fault {
        let (api, version) = (self.api, self.version);
        let client = Quoted(&self.client_id.0[..self.client_id.1]);
        Fault(format!("{api:?} v{version} from client {client}: {why}"))
    }

    /// Adds a frame with the response's header, and with the body that `fill` adds.
    pub fn respond<T>(&self, reply: &mut Reply, fill: impl FnOnce(&mut Reply) -> T) -> T {
        reply.frame(|reply| {
            reply.fields.extend(self.correlation_id.to_be_bytes());
            if self.api.response_header_version(self.version) >= 1 {
                // No tagged fields.
                reply.fields.push(0);
            }
            fill(reply)
        })
    }

    pub fn encode(&self, response: &impl Encodable, reply: &mut Reply) -> Result<(), Fault> {
        let before = reply.fields.len();
        let encoded = self.respond(reply, |reply| {
            response.encode(&mut reply.fields, self.version)
        });
        encoded.map_err(|error| {
            reply.fields.truncate(before);
            self.fault(format_args!("its response cannot be encoded: {error}"))
        })
    }
}

/// A client's bytes, as text that is safe to log.
struct Quoted<'a>(&'a [u8]);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = &self.0[..self.0.len().min(MAX_LOGGED_CLIENT_ID)];
        write!(f, "\"{}\"", shown.escape_ascii())
    }
}
