//! An authority, and the files that it issues.

use std::path::{Path, PathBuf};

use dhara_net::client::Security;
use dhara_net::tls::{Connector, Identity, Trust};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair,
};
use tempfile::TempDir;

pub struct Authority {
    folder: TempDir,
    issuer: Issuer<'static, KeyPair>,
}

fn named(name: &str, hosts: &[String]) -> CertificateParams {
    let mut params = CertificateParams::new(hosts).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

impl Authority {
    pub fn new() -> Self {
        let (folder, key) = (tempfile::tempdir().unwrap(), KeyPair::generate().unwrap());
        let mut params = named(&folder.path().to_string_lossy(), &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        std::fs::write(
            folder.path().join("ca.pem"),
            params.self_signed(&key).unwrap().pem(),
        )
        .unwrap();
        let issuer = Issuer::new(params, key);
        Self { folder, issuer }
    }

    /// Its own certificate.
    pub fn file(&self) -> String {
        text(&self.folder.path().join("ca.pem"))
    }

    /// One file with the certificate of `CN=name` for a host, and its key.
    pub fn issue(&self, name: &str, host: &str) -> String {
        self.issue_until(name, host, 3000)
    }

    pub fn issue_until(&self, name: &str, host: &str, year: i32) -> String {
        let (mut params, key) = (named(name, &[host.into()]), KeyPair::generate().unwrap());
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        let path = self.folder.path().join(format!("{name}.pem"));
        let pem = params.signed_by(&key, &self.issuer).unwrap().pem() + &key.serialize_pem();
        std::fs::write(&path, pem).unwrap();
        text(&path)
    }

    /// For a client that trusts this authority, and may show an issued file.
    pub fn client(&self, file: Option<&str>) -> Security {
        let identity = file.map(|file| Identity::load(file.as_ref(), file.as_ref()).unwrap());
        let trust = Trust::load(&PathBuf::from(self.file())).unwrap();
        Security {
            tls: Some(Connector::new(&trust, identity.as_ref(), true)),
            login: None,
        }
    }
}

fn text(path: &Path) -> String {
    path.to_str().unwrap().to_owned()
}
