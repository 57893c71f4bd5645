//! A connection's TLS handshake and SASL login, and later logins on it.
//!
//! The shard moves the bytes, and the login thread does the arithmetic.

use std::any::Any;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use dhara_net::sasl::Mechanism;
use dhara_net::server::{FrameReader, Reply, Socket};
use dhara_net::tls::Session;
use futures_lite::FutureExt;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
    SaslHandshakeResponse,
};
use kafka_protocol::protocol::Encodable;

use super::connection::Ending;
use super::{Message, Visit};
use crate::access::door::Presence;
use crate::access::sasl::{Exchange, Failure, LoggedIn, Step};
use crate::api::cluster::Cluster;
use crate::api::{self, Request};
use crate::{clock, executor};

/// A client asks once, or twice if its version is too new.
const MAX_VERSION_REQUESTS: usize = 4;
/// How long a refused client has to hang up first. kafka-python drops a reply that it reads
/// together with the end of the stream.
const PARTING: Duration = Duration::from_millis(200);

/// A login that must be repeated.
pub(super) struct Lease {
    user: String,
    mechanism: Mechanism,
    pub ends_ms: u64,
}

pub(super) struct Usher<'a> {
    pub visit: &'a Visit,
    pub socket: &'a Socket,
    pub presence: &'a Presence,
}

fn refusal(why: impl ToString) -> Ending {
    Ending::Refused(why.to_string())
}

impl Usher<'_> {
    /// Does all that the connection's listener asks of a client before its first request.
    pub async fn admit(&self, frames: &mut FrameReader<'_>) -> Result<Option<Box<Lease>>, Ending> {
        let scheme = self.visit.entrance().scheme();
        self.in_time(async {
            if scheme.has_tls() {
                self.accept_tls().await?;
            }
            if !scheme.has_sasl() {
                return Ok(None);
            }
            for _ in 0..=MAX_VERSION_REQUESTS {
                let request = self.next_request(frames).await?;
                if request.envelope.api != ApiKey::ApiVersions {
                    return self.log_in(request, frames, None).await;
                }
                self.send(api::answer(self.visit, request, self.socket).await?.0)
                    .await?;
            }
            Err(refusal("it keeps asking for versions"))
        })
        .await
    }

    /// Answers the handshake of a client that has logged in before.
    pub async fn renew(
        &self,
        handshake: Request,
        frames: &mut FrameReader<'_>,
        lease: &Lease,
    ) -> Result<Option<Box<Lease>>, Ending> {
        self.in_time(self.log_in(handshake, frames, Some(lease)))
            .await
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T, Ending>>) -> Result<T, Ending> {
        let limit_ms = self.visit.node.settings.security.login_timeout_ms;
        let late = async {
            executor::sleep(Duration::from_millis(limit_ms)).await;
            Err(refusal(format_args!(
                "it took longer than connection.login.timeout.ms, {limit_ms}"
            )))
        };
        work.or(late).await
    }

    async fn accept_tls(&self) -> Result<(), Ending> {
        let scheme = self.visit.entrance().scheme();
        let acceptors = self
            .visit
            .node
            .keyring
            .acceptors
            .get()
            .expect("it was loaded at start");
        let advance = async |mut session: Box<Session>| {
            let silent_since_ms = self.presence.silent_since_ms();
            let (session, advanced) = (self.aside(move || {
                let advanced = session.advance();
                (session, advanced)
            }))
            .await;
            // Bytes that earn no answer do not show that the client is getting on.
            match session.has_output() || !session.is_handshaking() {
                true => self.presence.note_answer(clock::steady_ms()),
                false => self.presence.set(silent_since_ms),
            }
            (session, advanced)
        };
        let session = acceptors[usize::from(scheme.has_sasl())].session();
        match self.socket.accept_tls(session, advance).await {
            Ok(subject) => {
                self.visit.recognize(subject.as_deref());
                Ok(())
            }
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => Err(refusal(error)),
            Err(error) => Err(error.into()),
        }
    }

    async fn log_in(
        &self,
        handshake: Request,
        frames: &mut FrameReader<'_>,
        old: Option<&Lease>,
    ) -> Result<Option<Box<Lease>>, Ending> {
        // After the first version, tokens come in requests of their own.
        let has_requests = handshake.envelope.version > 0;
        let mechanism = self.agree(handshake, old).await?;
        let mut exchange = Exchange::First(mechanism);
        loop {
            let frame = frames.next().await?.ok_or(Ending::Left)?;
            let (request, token, _permit) = match has_requests {
                true => {
                    let request = expect(Request::parse(frame)?, ApiKey::SaslAuthenticate)?;
                    let (body, _): (SaslAuthenticateRequest, _) =
                        request.decode(self.visit).await?;
                    (Some(request), body.auth_bytes, None)
                }
                false => (None, frame.bytes, Some(frame.permit)),
            };
            match self.step(exchange, token, old).await {
                Ok(Step::Challenge(next, challenge)) => {
                    exchange = next;
                    self.send_token(request, challenge, None).await?;
                }
                Ok(Step::Done(LoggedIn { user, expires_ms }, last)) => {
                    let left_ms = expires_ms
                        .map(|at_ms| at_ms.saturating_sub(clock::wall_ms()).max(1) as u64);
                    let lifetime_ms = left_ms
                        .into_iter()
                        .chain(self.visit.node.settings.security.max_reauth_ms)
                        .min();
                    self.visit.recognize(Some(&user));
                    self.send_token(request, last, lifetime_ms).await?;
                    let ends_ms = lifetime_ms.map(|ms| clock::steady_ms() + ms);
                    return Ok(ends_ms.map(|ends_ms| {
                        Lease {
                            user,
                            mechanism,
                            ends_ms,
                        }
                        .into()
                    }));
                }
                Err(failure) => {
                    self.dismiss(request, &failure, frames).await;
                    let (name, why) = (mechanism.name(), failure.for_log());
                    return Err(refusal(format_args!("by {name}, {why}")));
                }
            }
        }
    }

    async fn agree(&self, handshake: Request, old: Option<&Lease>) -> Result<Mechanism, Ending> {
        let handshake = expect(handshake, ApiKey::SaslHandshake)?;
        let (body, _): (SaslHandshakeRequest, _) = handshake.decode(self.visit).await?;
        let offered = &self.visit.node.settings.security.mechanisms;
        let chosen = Mechanism::named(&body.mechanism)
            .filter(|it| offered.contains(it) && old.is_none_or(|old| old.mechanism == *it));
        let response = SaslHandshakeResponse::default()
            .with_error_code(chosen.map_or(ResponseError::UnsupportedSaslMechanism.code(), |_| 0))
            .with_mechanisms(offered.iter().map(|it| it.name().into()).collect());
        self.respond(&handshake, &response).await?;
        chosen.ok_or_else(|| {
            refusal("its SASL mechanism is not offered, or is not that of its first login")
        })
    }

    async fn step(
        &self,
        exchange: Exchange,
        token: Bytes,
        old: Option<&Lease>,
    ) -> Result<Step, Failure> {
        let node = &self.visit.node;
        if token.len() > node.settings.security.max_login_bytes {
            return Err(Failure::Protocol(
                "the message is longer than sasl.server.max.receive.size",
            ));
        }
        let (image, keys) = (self.visit.image(), node.keyring.token_keys.get());
        match (self.aside(move || exchange.step(&token, image.access(), keys.as_ref()))).await? {
            Step::Done(new, _) if old.is_some_and(|old| old.user != new.user) => {
                Err(Failure::Protocol("a connection cannot change its user"))
            }
            step => Ok(step),
        }
    }

    async fn dismiss(
        &self,
        request: Option<Request>,
        failure: &Failure,
        frames: &mut FrameReader<'_>,
    ) {
        let delay_ms = self.visit.node.settings.security.failed_login_delay_ms;
        executor::sleep(Duration::from_millis(delay_ms)).await;
        let code = ResponseError::SaslAuthenticationFailed.code();
        self.visit.count_errors(ApiKey::SaslAuthenticate, [code]);
        let Some(request) = request else { return };
        let response = SaslAuthenticateResponse::default()
            .with_error_code(code)
            .with_error_message(Some(failure.for_client().into()));
        // The refusal is worth more to the log than that the client has gone.
        let _ = self.respond(&request, &response).await;
        let hung_up = async { drop(frames.next().await) };
        hung_up.or(executor::sleep(PARTING)).await;
    }

    /// Runs `work` on the login thread, which has a few jobs of each shard's at most.
    async fn aside<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        self.presence.set(None);
        let turn: Rc<dyn Any> = Rc::new(self.visit.budgets.logins.acquire(1).await);
        let (responder, answer) = self.visit.open_call();
        let job = Message::Login(Box::new(move || responder.answer(work())));
        self.visit.send(self.visit.node.places.of_login(), job);
        let result = answer.lending(&turn).await;
        self.presence.set(Some(clock::steady_ms()));
        result
    }

    async fn next_request(&self, frames: &mut FrameReader<'_>) -> Result<Request, Ending> {
        Ok(Request::parse(frames.next().await?.ok_or(Ending::Left)?)?)
    }

    async fn send_token(
        &self,
        request: Option<Request>,
        token: String,
        lifetime_ms: Option<u64>,
    ) -> Result<(), Ending> {
        let Some(request) = request else {
            let mut reply = Reply::default();
            reply.frame(|reply| reply.fields.extend(token.into_bytes()));
            return self.send(reply).await;
        };
        let lifetime_ms = lifetime_ms.filter(|_| request.envelope.version > 0);
        let response = SaslAuthenticateResponse::default()
            .with_error_message(None)
            .with_auth_bytes(token.into())
            .with_session_lifetime_ms(lifetime_ms.unwrap_or(0) as i64);
        self.respond(&request, &response).await
    }

    async fn respond(&self, request: &Request, response: &impl Encodable) -> Result<(), Ending> {
        let mut reply = Reply::default();
        request.envelope.encode(response, &mut reply)?;
        self.send(reply).await
    }

    async fn send(&self, reply: Reply) -> Result<(), Ending> {
        reply.send(self.socket, &***self.visit, &[]).await?;
        self.presence.note_answer(clock::steady_ms());
        Ok(())
    }
}

fn expect(request: Request, api: ApiKey) -> Result<Request, Ending> {
    match request.envelope.api == api {
        true => Ok(request),
        false => Err(refusal(request.envelope.fault(format_args!(
            "{api:?} was due. This listener needs a SASL login"
        )))),
    }
}
