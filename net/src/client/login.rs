//! The client's side of a SASL login.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};

use super::{Connection, Error, Login};
use crate::sasl::{self, Scram};

/// Fewer would let a false server guess the password cheaply, and more would let it keep us busy.
const ITERATIONS: std::ops::RangeInclusive<u32> = 4096..=1 << 18;

impl Connection {
    /// Logs in, or on a connection whose login has a lifetime, logs in again.
    pub fn log_in(&mut self, login: &Login) -> Result<(), Error> {
        let mechanism = login.mechanism().name();
        let request = SaslHandshakeRequest::default().with_mechanism(mechanism.into());
        let reply = self.call_at(&request, 1)?;
        let hint = match ResponseError::try_from_code(reply.error_code) {
            Some(ResponseError::IllegalSaslState) => "that listener takes no login".to_owned(),
            _ => format!("it offers {:?}", reply.mechanisms),
        };
        let action = || format!("log in to {} by {mechanism}", self.address());
        Error::check(reply.error_code, Some(&hint.into()), action)?;
        match login {
            Login::Plain { user, password } => {
                self.exchange(format!("\0{user}\0{}", password.reveal()))?;
            }
            Login::Scram {
                scram,
                user,
                password,
            } => self.scram(*scram, user, password.reveal())?,
            Login::Token(token) => {
                let message = format!("n,,\x01auth=Bearer {}\x01\x01", token.reveal());
                // A refusal comes as a challenge, and as an error once that is acknowledged.
                if !self.exchange(message)?.is_empty() {
                    self.exchange("\x01".into())?;
                    return Err(self.malformed("it took a token that it had refused"));
                }
            }
        }
        Ok(())
    }

    fn scram(&mut self, scram: Scram, user: &str, password: &str) -> Result<(), Error> {
        let nonce = sasl::nonce();
        let first = format!("n={},r={nonce}", sasl::escape_name(user));
        let challenge = self.exchange(format!("n,,{first}"))?;
        let parse = || {
            let mut fields = challenge.split(',');
            let mut field = |name| fields.next()?.strip_prefix(name);
            Some((
                field("r=").filter(|it| it.starts_with(&nonce))?,
                STANDARD.decode(field("s=")?).ok()?,
                field("i=")?
                    .parse()
                    .ok()
                    .filter(|it| ITERATIONS.contains(it))?,
            ))
        };
        let (nonce, salt, iterations) =
            parse().ok_or_else(|| self.malformed("a bad SCRAM challenge"))?;
        let salted = scram.salt_password(password.as_bytes(), &salt, iterations);
        let last = format!("c=biws,r={nonce}");
        let transcript = format!("{first},{challenge},{last}");
        let proof = STANDARD.encode(scram.prove(&salted, &transcript));
        let verdict = self.exchange(format!("{last},p={proof}"))?;
        let signature = scram.sign(&scram.keys(&salted).server, transcript.as_bytes());
        match verdict.split(',').next() == Some(&format!("v={}", STANDARD.encode(signature))) {
            true => Ok(()),
            false => Err(self.malformed("the broker did not prove that it knows the user")),
        }
    }

    fn exchange(&mut self, message: String) -> Result<String, Error> {
        let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
        let reply = self.call(&request)?;
        let action = || format!("log in to {}", self.address());
        Error::check(reply.error_code, reply.error_message.as_ref(), action)?;
        Ok(String::from_utf8_lossy(&reply.auth_bytes).into_owned())
    }
}
