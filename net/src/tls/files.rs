//! A certificate with its key, from PEM files. Whatever is wrong with them is found here, and not
//! by a client later.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustls::CertificateError;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SigningKey, SingleCertAndKey};

use super::PROVIDER;
use super::certificate::Certificate;
use crate::secret_file::{self, FileError};

/// Who one end of a connection is.
pub struct Identity {
    path: PathBuf,
    leaf: Certificate,
    /// The leaf's, if the file has it. Later ones may have expired, since clients stop at a root that they know.
    issuer: Option<Certificate>,
    keys: Arc<CertifiedKey>,
}

impl Identity {
    /// `chain` has the own certificate, and then those of its issuers. One file may be both.
    pub fn load(chain: &Path, key: &Path) -> Result<Self, FileError> {
        let certificates = certificates(chain)?;
        let signer = signer(key)?;
        let public_key = signer.public_key().map(|it| it.to_vec());
        if public_key.is_none() || certificates[0].public_key() != public_key {
            let problem = format!("it is not the key of the first certificate in {chain:?}");
            return Err(FileError::new(key, problem));
        }
        let identity = Self {
            path: chain.to_owned(),
            leaf: certificates[0].clone(),
            issuer: (certificates[1..].iter().filter(|it| {
                certificates[0].is_issued_by(it, PROVIDER.signature_verification_algorithms.all)
            }))
            .max_by_key(|it| it.time_left(UnixTime::now()).ok())
            .cloned(),
            keys: CertifiedKey::new(certificates.into_iter().map(|it| it.der).collect(), signer)
                .into(),
        };
        identity.time_left()?;
        Ok(identity)
    }

    /// Until the certificate or its issuer's expires.
    pub fn time_left(&self) -> Result<Duration, FileError> {
        let of = |certificate: &Certificate, what: &str| {
            let [from, until] = certificate.validity();
            certificate
                .time_left(UnixTime::now())
                .map_err(|error| match error {
                    CertificateError::Expired => self.fault(format!("{what} expired at {until}")),
                    _ => self.fault(format!("{what} is not valid before {from}")),
                })
        };
        let own = of(&self.leaf, "the certificate")?;
        (self.issuer.as_ref()).map_or(Ok(own), |it| {
            Ok(own.min(of(it, "its issuer's certificate")?))
        })
    }

    pub fn check_for_server(&self) -> Result<(), FileError> {
        let fault = || self.fault("the certificate's extended key usage lacks serverAuth".into());
        self.leaf.is_for_servers().then_some(()).ok_or_else(fault)
    }

    /// Whether a client that connects to `host` would take the certificate for that host's.
    pub fn check_host(&self, host: &str) -> Result<(), FileError> {
        match ServerName::try_from(host) {
            Ok(name) if self.leaf.is_for(&name) => Ok(()),
            _ => Err(self.fault(format!(
                "the certificate does not name {host}, the host that others are told to connect to"
            ))),
        }
    }

    pub(super) fn fault(&self, problem: String) -> FileError {
        FileError::new(&self.path, problem)
    }

    pub(super) fn chain(&self) -> &[CertificateDer<'static>] {
        &self.keys.cert
    }

    pub(super) fn resolver(&self) -> Arc<SingleCertAndKey> {
        Arc::new(Arc::clone(&self.keys).into())
    }
}

/// At least one.
pub(super) fn certificates(path: &Path) -> Result<Vec<Certificate>, FileError> {
    let text = secret_file::read(path)?;
    let parsed =
        CertificateDer::pem_slice_iter(&text).map(|der| Certificate::parse(&der.ok()?).ok());
    match parsed.collect::<Option<Vec<_>>>() {
        None => Err(FileError::new(path, "a certificate in it is damaged")),
        Some(all) if all.is_empty() => Err(FileError::new(
            path,
            "it has no certificate in PEM form, which starts with -----BEGIN CERTIFICATE-----",
        )),
        Some(all) => Ok(all),
    }
}

fn signer(path: &Path) -> Result<Arc<dyn SigningKey>, FileError> {
    let text = secret_file::read(path)?;
    let key = PrivateKeyDer::from_pem_slice(&text).ok();
    let signer = key.map(|key| PROVIDER.key_provider.load_private_key(key));
    let problem = match signer {
        Some(Ok(signer)) => return Ok(signer),
        _ if String::from_utf8_lossy(&text).contains("ENCRYPTED") => {
            "the key has a passphrase. Remove that with `openssl pkey`"
        }
        Some(Err(_)) => "the key is not RSA of 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519",
        None => "it has no private key in PEM form",
    };
    Err(FileError::new(path, problem))
}
