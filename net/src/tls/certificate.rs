//! What a certificate says: whose it is, for which hosts, and until when.

use std::fmt::Write;
use std::time::Duration;

use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DistinguishedName};
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::certificate::{CertificateInner, Raw, Version};
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::oid::db::{rfc4519, rfc5280};
use x509_cert::der::{Decode, Encode, EncodeValue};
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, KeyUsage};

/// The attributes that RFC 2253 has a word for. Kafka's principals spell any other in digits.
const KEYWORDS: [(ObjectIdentifier, &str); 9] = [
    (rfc4519::CN, "CN"),
    (rfc4519::L, "L"),
    (rfc4519::ST, "ST"),
    (rfc4519::O, "O"),
    (rfc4519::OU, "OU"),
    (rfc4519::C, "C"),
    (rfc4519::STREET, "STREET"),
    (rfc4519::DC, "DC"),
    (rfc4519::UID, "UID"),
];

#[derive(Clone, Debug)]
pub(super) struct Certificate {
    pub der: CertificateDer<'static>,
    parsed: CertificateInner<Raw>,
}

impl Certificate {
    pub fn parse(der: &CertificateDer<'_>) -> Result<Self, CertificateError> {
        Ok(Self {
            parsed: Decode::from_der(der).map_err(|_| CertificateError::BadEncoding)?,
            der: der.clone().into_owned(),
        })
    }

    /// The subject as Java writes it, such as `CN=alice,O=Acme`.
    pub fn subject(&self) -> String {
        let names = self.parsed.tbs_certificate().subject().iter_rdn();
        let mut names =
            Vec::from_iter(names.map(|it| Vec::from_iter(it.iter().map(spell)).join("+")));
        names.reverse();
        names.join(",")
    }

    /// The first and the last moment at which it is valid, as text.
    pub fn validity(&self) -> [String; 2] {
        let validity = self.parsed.tbs_certificate().validity();
        [validity.not_before, validity.not_after].map(|time| time.to_string())
    }

    pub fn time_left(&self, now: UnixTime) -> Result<Duration, CertificateError> {
        let validity = self.parsed.tbs_certificate().validity();
        let now = Duration::from_secs(now.as_secs());
        if now < validity.not_before.to_unix_duration() {
            return Err(CertificateError::NotValidYet);
        }
        (validity.not_after.to_unix_duration().checked_sub(now)).ok_or(CertificateError::Expired)
    }

    /// As in Java and OpenSSL, the common name counts if there are no alternative names.
    pub fn is_for(&self, host: &ServerName<'_>) -> bool {
        if self.has_extension(rfc5280::ID_CE_SUBJECT_ALT_NAME) {
            let parsed = ParsedCertificate::try_from(&self.der);
            return parsed.is_ok_and(|it| rustls::client::verify_server_name(&it, host).is_ok());
        }
        let name = self.parsed.tbs_certificate().subject().common_name();
        matches!(name, Ok(Some(name)) if name.value().eq_ignore_ascii_case(&host.to_str()))
    }

    pub fn public_key(&self) -> Option<Vec<u8>> {
        let key = self.parsed.tbs_certificate().subject_public_key_info();
        key.to_der().ok()
    }

    /// `openssl x509 -req` before 3.2 writes these unless it is given extensions.
    pub fn is_version_1(&self) -> bool {
        self.parsed.tbs_certificate().version() == Version::V1
    }

    /// Whether it may issue others. One of version 1 cannot say, and does if it is a root.
    pub fn is_authority(&self) -> bool {
        let body = self.parsed.tbs_certificate();
        if self.is_version_1() {
            return body.subject() == body.issuer();
        }
        matches!(body.get_extension::<BasicConstraints>(), Ok(Some((_, it))) if it.ca)
            && (body.get_extension::<KeyUsage>())
                .is_ok_and(|usage| usage.is_none_or(|(_, it)| it.key_cert_sign()))
    }

    pub fn is_for_servers(&self) -> bool {
        let usage = self
            .parsed
            .tbs_certificate()
            .get_extension::<ExtendedKeyUsage>();
        usage.is_ok_and(|usage| {
            usage.is_none_or(|(_, it)| it.0.contains(&rfc5280::ID_KP_SERVER_AUTH))
        })
    }

    /// The name by which a client knows which of its certificates to show.
    pub fn hint(&self) -> Option<DistinguishedName> {
        let body = self.parsed.tbs_certificate();
        let name = if self.is_authority() {
            body.subject()
        } else {
            body.issuer()
        };
        name.to_der().ok().map(Into::into)
    }

    /// An issuer that limits the names below it does not count, since this does not check them.
    pub fn is_issued_by(
        &self,
        issuer: &Self,
        algorithms: &[&dyn SignatureVerificationAlgorithm],
    ) -> bool {
        let (body, named) = (
            self.parsed.tbs_certificate(),
            self.parsed.signature_algorithm(),
        );
        let (Ok(signed), Some(named)) = (body.to_der(), contents(named)) else {
            return false;
        };
        let algorithms = (algorithms.iter().copied()).filter(|it| *it.signature_alg_id() == *named);
        body.issuer() == issuer.parsed.tbs_certificate().subject()
            && issuer.is_authority()
            && !issuer.has_extension(rfc5280::ID_CE_NAME_CONSTRAINTS)
            && issuer.has_signed(&signed, self.parsed.signature().raw_bytes(), algorithms)
    }

    pub fn has_signed<'a>(
        &self,
        message: &[u8],
        signature: &[u8],
        mut algorithms: impl Iterator<Item = &'a dyn SignatureVerificationAlgorithm>,
    ) -> bool {
        let key = self.parsed.tbs_certificate().subject_public_key_info();
        let (kind, key) = (contents(&key.algorithm), key.subject_public_key.raw_bytes());
        algorithms.any(|algorithm| {
            kind.as_deref() == Some(&*algorithm.public_key_alg_id())
                && algorithm.verify_signature(key, message, signature).is_ok()
        })
    }

    fn has_extension(&self, id: ObjectIdentifier) -> bool {
        let extensions = self.parsed.tbs_certificate().extensions();
        extensions.is_some_and(|all| all.iter().any(|it| it.extn_id == id))
    }
}

/// A value's encoding, without its tag and length.
fn contents(value: &impl EncodeValue) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    value.encode_value(&mut bytes).ok().map(|()| bytes)
}

fn spell(attribute: &AttributeTypeAndValue) -> String {
    let keyword = KEYWORDS.iter().find(|(id, _)| *id == attribute.oid);
    let spelled = attribute.to_string();
    if let (Some((_, keyword)), Some((_, value))) = (keyword, spelled.split_once('=')) {
        // Java escapes two more characters. A # at the front has been dealt with.
        let (front, rest) = value.split_at(
            ["\\#", "#"]
                .iter()
                .find(|it| value.starts_with(**it))
                .map_or(0, |it| it.len()),
        );
        return format!(
            "{keyword}={front}{}",
            rest.replace('=', "\\=").replace('#', "\\#")
        );
    }
    let mut text = format!("{}=#", attribute.oid);
    for byte in attribute.value.to_der().unwrap_or_default() {
        write!(text, "{byte:02x}").expect("a string takes anything");
    }
    text
}
