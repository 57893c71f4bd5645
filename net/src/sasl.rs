//! What both ends of a SASL login share: the mechanisms' names, and SCRAM's arithmetic (RFC 5802).

use std::num::NonZeroU32;

use aws_lc_rs::{constant_time, digest, hmac, pbkdf2};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    Scram(Scram),
    OAuthBearer,
}

impl Mechanism {
    pub const ALL: [Self; 4] = [
        Self::Scram(Scram::Sha256),
        Self::Scram(Scram::Sha512),
        Self::Plain,
        Self::OAuthBearer,
    ];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(Scram::Sha256) => "SCRAM-SHA-256",
            Self::Scram(Scram::Sha512) => "SCRAM-SHA-512",
            Self::OAuthBearer => "OAUTHBEARER",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.name() == name)
    }
}

/// SCRAM with one hash. The numbers are those of Kafka's protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scram {
    Sha256 = 1,
    Sha512 = 2,
}

/// What a server keeps of a password. Neither key is enough to log in.
pub struct Keys {
    pub stored: Vec<u8>,
    pub server: Vec<u8>,
}

impl Scram {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    pub fn numbered(number: i8) -> Option<Self> {
        Self::ALL.into_iter().find(|it| *it as i8 == number)
    }

    fn algorithms(self) -> (hmac::Algorithm, pbkdf2::Algorithm) {
        match self {
            Self::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
            Self::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
        }
    }

    /// The length of a salted password, a key or a proof.
    pub fn key_bytes(self) -> usize {
        self.algorithms().0.digest_algorithm().output_len()
    }

    /// This takes milliseconds, on purpose.
    pub fn salt_password(self, password: &[u8], salt: &[u8], iterations: u32) -> Vec<u8> {
        let iterations = NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN);
        let mut salted = vec![0; self.key_bytes()];
        pbkdf2::derive(self.algorithms().1, iterations, salt, password, &mut salted);
        salted
    }

    pub fn keys(self, salted_password: &[u8]) -> Keys {
        Keys {
            stored: self.hash(&self.sign(salted_password, b"Client Key")),
            server: self.sign(salted_password, b"Server Key"),
        }
    }

    pub fn sign(self, key: &[u8], message: &[u8]) -> Vec<u8> {
        let key = hmac::Key::new(self.algorithms().0, key);
        hmac::sign(&key, message).as_ref().to_vec()
    }

    /// What a client sends to show that it knows the password. `transcript` is the exchange so far.
    pub fn prove(self, salted_password: &[u8], transcript: &str) -> Vec<u8> {
        let client_key = self.sign(salted_password, b"Client Key");
        self.mask(&client_key, &self.hash(&client_key), transcript)
    }

    pub fn is_proved(self, stored_key: &[u8], transcript: &str, proof: &[u8]) -> bool {
        let client_key = self.mask(proof, stored_key, transcript);
        proof.len() == self.key_bytes() && are_same(&self.hash(&client_key), stored_key)
    }

    fn mask(self, bytes: &[u8], stored_key: &[u8], transcript: &str) -> Vec<u8> {
        let signature = self.sign(stored_key, transcript.as_bytes());
        bytes.iter().zip(signature).map(|(a, b)| a ^ b).collect()
    }

    fn hash(self, bytes: &[u8]) -> Vec<u8> {
        let algorithm = self.algorithms().0.digest_algorithm();
        digest::digest(algorithm, bytes).as_ref().to_vec()
    }
}

/// In a time that does not tell where two secrets differ.
pub fn are_same(a: &[u8], b: &[u8]) -> bool {
    constant_time::verify_slices_are_equal(a, b).is_ok()
}

/// Fit for a secret.
pub fn random_key() -> [u8; 32] {
    let mut key = [0; 32];
    aws_lc_rs::rand::fill(&mut key).expect("Linux has getrandom");
    key
}

pub fn nonce() -> String {
    URL_SAFE_NO_PAD.encode(&random_key()[..24])
}

/// A name as it stands in a message, where commas part the fields.
pub fn escape_name(name: &str) -> String {
    name.replace('=', "=3D").replace(',', "=2C")
}

pub fn unescape_name(escaped: &str) -> Option<String> {
    let name = escaped.replace("=2C", ",").replace("=3D", "=");
    (escape_name(&name) == escaped).then_some(name)
}

#[cfg(test)]
mod tests {
    use base64::engine::general_purpose::STANDARD;

    use super::*;

    #[test]
    fn the_example_of_rfc_7677_comes_out() {
        let nonce = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
        let (salt, scram) = ("W22ZaJ0SNY7soEsUEjb6gQ==", Scram::Sha256);
        let transcript =
            format!("n=user,r=rOprNGfwEbeRWgbNEkqO,r={nonce},s={salt},i=4096,c=biws,r={nonce}");
        let salted = scram.salt_password(b"pencil", &STANDARD.decode(salt).unwrap(), 4096);
        let (proof, keys) = (scram.prove(&salted, &transcript), scram.keys(&salted));
        assert_eq!(
            STANDARD.encode(&proof),
            "dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="
        );
        assert_eq!(
            STANDARD.encode(scram.sign(&keys.server, transcript.as_bytes())),
            "6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4="
        );
        assert!(scram.is_proved(&keys.stored, &transcript, &proof));
        for wrong in [
            &proof[..31],
            &[],
            &[&proof[..], &[0]].concat(),
            &keys.stored,
        ] {
            assert!(!scram.is_proved(&keys.stored, &transcript, wrong));
        }
    }

    #[test]
    fn a_name_has_one_spelling() {
        for name in ["a,b=c", "=2C", "é"] {
            assert_eq!(unescape_name(&escape_name(name)).as_deref(), Some(name));
        }
        assert_eq!(unescape_name("a=b"), None);
    }
}
