//! Whose certificates are believed.
//!
//! rustls judges chains. Two kinds of certificate that it refuses are what OpenSSL's shortest commands
//! make, and Kafka takes them, so they are judged here: one that is itself in the trusted file, and one
//! of version 1 that is signed by an authority there.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme, crypto,
};

use super::certificate::Certificate;
use super::{Identity, PROVIDER, files};
use crate::secret_file::FileError;

/// The certificates of authorities, and others that stand only for themselves. There is at least one.
#[derive(Clone, Debug)]
pub struct Trust {
    certificates: Arc<[Certificate]>,
    roots: Arc<RootCertStore>,
}

impl Trust {
    pub fn load(path: &Path) -> Result<Self, FileError> {
        files::certificates(path).map(Self::of)
    }

    /// Those that this host trusts, if it has any.
    pub fn of_host() -> Option<Self> {
        let found = rustls_native_certs::load_native_certs().certs;
        let found = Vec::from_iter(found.iter().flat_map(Certificate::parse));
        (!found.is_empty()).then(|| Self::of(found))
    }

    fn of(certificates: Vec<Certificate>) -> Self {
        let (mut roots, authorities) = (
            RootCertStore::empty(),
            certificates.iter().filter(|it| it.is_authority()),
        );
        roots.add_parsable_certificates(authorities.map(|it| it.der.clone()));
        Self {
            certificates: certificates.into(),
            roots: roots.into(),
        }
    }

    /// Whether the two have an authority in common.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.certificates.iter().any(|it| other.holds(it))
    }

    /// Checks that others who trust the same would take `identity`, both as a server and as a client.
    pub fn check_peer(&self, identity: &Identity) -> Result<(), FileError> {
        let (leaf, rest) = identity.chain().split_first().expect("it has one");
        let (now, any) = (UnixTime::now(), "any".try_into().expect("a name"));
        let as_server =
            Verifier::of_servers(self, false).verify_server_cert(leaf, rest, &any, &[], now);
        let as_client = Verifier::of_clients(self, true).verify_client_cert(leaf, rest, now);
        as_server.and(as_client).map(drop).map_err(|error| {
            identity.fault(format!(
                "other nodes would refuse it ({error}). It must come from an authority that they \
                 trust, and be for both serverAuth and clientAuth"
            ))
        })
    }

    fn holds(&self, certificate: &Certificate) -> bool {
        self.certificates.iter().any(|it| it.der == certificate.der)
    }

    /// Whether it is one of the two kinds that are judged here. An error if it is, and fails.
    fn vouches_for(&self, leaf: &Certificate, now: UnixTime) -> Result<bool, CertificateError> {
        let algorithms = PROVIDER.signature_verification_algorithms.all;
        let is_issuer = |it: &Certificate| leaf.is_issued_by(it, algorithms);
        if !self.holds(leaf) {
            if !leaf.is_version_1() {
                return Ok(false);
            } else if !self.certificates.iter().any(is_issuer) {
                return Err(CertificateError::UnknownIssuer);
            }
        }
        leaf.time_left(now).map(|_| true)
    }
}

#[derive(Debug)]
pub(super) struct Verifier<Role> {
    trust: Trust,
    role: Role,
}

#[derive(Debug)]
pub(super) struct OfServers {
    checks_names: bool,
}

#[derive(Debug)]
pub(super) struct OfClients {
    /// `None` if there is no authority.
    chains: Option<Arc<dyn ClientCertVerifier>>,
    hints: Vec<DistinguishedName>,
    is_required: bool,
}

impl Verifier<OfServers> {
    pub fn of_servers(trust: &Trust, checks_names: bool) -> Arc<Self> {
        let (trust, role) = (trust.clone(), OfServers { checks_names });
        Arc::new(Self { trust, role })
    }
}

impl Verifier<OfClients> {
    pub fn of_clients(trust: &Trust, is_required: bool) -> Arc<Self> {
        let (roots, provider) = (Arc::clone(&trust.roots), Arc::clone(&PROVIDER));
        let chains = WebPkiClientVerifier::builder_with_provider(roots, provider).build();
        let role = OfClients {
            chains: chains.ok(),
            hints: trust
                .certificates
                .iter()
                .filter_map(Certificate::hint)
                .collect(),
            is_required,
        };
        Arc::new(Self {
            trust: trust.clone(),
            role,
        })
    }
}

/// The checks of a handshake's signature, which both of rustls's traits ask for.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            signer: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            check_tls12_signature(message, signer, signed)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            signer: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let key = Certificate::parse(signer)?.public_key();
            let key = key.ok_or(CertificateError::BadEncoding)?.into();
            let algorithms = &PROVIDER.signature_verification_algorithms;
            crypto::verify_tls13_signature_with_raw_key(message, &key, signed, algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            PROVIDER
                .signature_verification_algorithms
                .supported_schemes()
        }
    };
}

fn check_tls12_signature(
    message: &[u8],
    signer: &CertificateDer<'_>,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let schemes = PROVIDER.signature_verification_algorithms.mapping.iter();
    let algorithms = (schemes.filter(|(scheme, _)| *scheme == signed.scheme))
        .flat_map(|(_, algorithms)| algorithms.iter().copied());
    match Certificate::parse(signer)?.has_signed(message, signed.signature(), algorithms) {
        true => Ok(HandshakeSignatureValid::assertion()),
        false => Err(CertificateError::BadSignature.into()),
    }
}

impl ServerCertVerifier for Verifier<OfServers> {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let leaf = Certificate::parse(der)?;
        if !self.trust.vouches_for(&leaf, now)? {
            let (leaf, roots) = (ParsedCertificate::try_from(der)?, &self.trust.roots);
            let algorithms = PROVIDER.signature_verification_algorithms.all;
            verify_server_cert_signed_by_trust_anchor(&leaf, roots, issuers, now, algorithms)?;
        }
        if self.role.checks_names && !leaf.is_for(host) {
            return Err(CertificateError::NotValidForName.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    signature_checks!();
}

impl ClientCertVerifier for Verifier<OfClients> {
    fn client_auth_mandatory(&self) -> bool {
        self.role.is_required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.role.hints
    }

    fn verify_client_cert(
        &self,
        der: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        match self.trust.vouches_for(&Certificate::parse(der)?, now)? {
            true => Ok(ClientCertVerified::assertion()),
            false => (self
                .role
                .chains
                .as_ref()
                .ok_or(CertificateError::UnknownIssuer)?)
            .verify_client_cert(der, issuers, now),
        }
    }

    signature_checks!();
}
