//! Signed tokens (JWT), checked against the keys of a JWKS file.

use std::sync::Arc;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk, PublicKeyUse};
use jsonwebtoken::{DecodingKey, Validation};
use serde_json::Value;

use super::MAX_NAME_BYTES;
use crate::config::TokenSettings;

/// A token that names no key is tried with each.
const MAX_KEYS: usize = 64;

struct Key {
    id: Option<String>,
    /// The only one that it may be used with, if it says.
    algorithm: Option<String>,
    key: DecodingKey,
}

/// What it takes to check a token. A clone shares it.
#[derive(Clone)]
pub struct TokenKeys(Arc<(Vec<Key>, TokenSettings)>);

impl TokenKeys {
    /// Keys that are not public ones for signing are passed over.
    pub fn parse(jwks: &[u8], settings: TokenSettings) -> Result<Self, String> {
        let set: Value =
            serde_json::from_slice(jwks).map_err(|error| format!("it is not JSON: {error}"))?;
        let key = |value: &Value| {
            let jwk: Jwk = serde_json::from_value(value.clone()).ok()?;
            let is_secret = matches!(jwk.algorithm, AlgorithmParameters::OctetKey(_));
            let signs = matches!(
                jwk.common.public_key_use,
                None | Some(PublicKeyUse::Signature)
            );
            Some(Key {
                key: DecodingKey::from_jwk(&jwk)
                    .ok()
                    .filter(|_| signs && !is_secret)?,
                id: jwk.common.key_id,
                algorithm: value["alg"].as_str().map(String::from),
            })
        };
        let keys = Vec::from_iter(set["keys"].as_array().into_iter().flatten().filter_map(key));
        match keys.len() {
            1..=MAX_KEYS => Ok(Self((keys, settings).into())),
            count => Err(format!(
                "its \"keys\" must have from 1 to {MAX_KEYS} public RSA, EC or Ed25519 keys for signing, not {count}"
            )),
        }
    }

    /// Gives the token's user, and when it expires in Unix milliseconds. An error quotes none of it.
    pub fn check(&self, token: &str) -> Result<(String, i64), &'static str> {
        let (keys, settings) = &*self.0;
        let header = jsonwebtoken::decode_header(token).map_err(|_| "it is not a signed JWT")?;
        let mut rules = Validation::new(header.alg);
        (rules.leeway, rules.validate_nbf) = (settings.clock_skew_s, true);
        rules.set_required_spec_claims(&["exp", "iss", "aud"]);
        rules.set_issuer(&[&settings.issuer]);
        rules.set_audience(&settings.audiences);
        let fits = |key: &&Key| {
            (header.kid.is_none() || key.id.is_none() || key.id == header.kid)
                && key.key.family() == header.alg.family()
                && (key.algorithm.as_ref()).is_none_or(|it| it.parse().ok() == Some(header.alg))
        };
        let mut tried = (keys.iter().filter(fits)).map(|key| {
            jsonwebtoken::decode::<Value>(token, &key.key, &rules).map_err(|it| it.into_kind())
        });
        let found = tried.find(|result| !matches!(result, Err(ErrorKind::InvalidSignature)));
        let found = found.ok_or("no key of the JWKS file has signed it")?;
        let claims = found.map_err(explain)?.claims;
        let user = claims[&settings.subject_claim].as_str();
        let user = user.filter(|it| !it.trim().is_empty() && it.len() <= MAX_NAME_BYTES);
        let expires_s = claims["exp"].as_f64().ok_or("it never expires")?;
        Ok((
            user.ok_or("it names no user")?.to_owned(),
            (expires_s * 1000.0) as i64,
        ))
    }
}

fn explain(fault: ErrorKind) -> &'static str {
    match fault {
        ErrorKind::ExpiredSignature => "it has expired",
        ErrorKind::ImmatureSignature => "it is not valid yet",
        ErrorKind::InvalidIssuer => "it is from another issuer",
        ErrorKind::InvalidAudience => "it is for another audience",
        ErrorKind::MissingRequiredClaim(_) => "it lacks exp, iss or aud",
        _ => "it is malformed",
    }
}
