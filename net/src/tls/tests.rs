//! Real files and real sockets.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use tempfile::TempDir;

use super::*;
use crate::stream::Stream;

struct Authority {
    folder: TempDir,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    fn new() -> Self {
        Self::with(|_| ())
    }

    fn with(change: impl FnOnce(&mut CertificateParams)) -> Self {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        change(&mut params);
        let folder = tempfile::tempdir().unwrap();
        let pem = params.self_signed(&key).unwrap().pem();
        std::fs::write(folder.path().join("ca"), pem + &key.serialize_pem()).unwrap();
        let issuer = Issuer::new(params, key);
        Self { folder, issuer }
    }

    fn trust(&self) -> Trust {
        Trust::load(&self.folder.path().join("ca")).unwrap()
    }

    /// One file with a certificate for localhost and its key.
    fn issue(&self, name: &str, change: impl FnOnce(&mut CertificateParams)) -> PathBuf {
        let mut params = CertificateParams::new(["localhost".to_owned()]).unwrap();
        params.distinguished_name = rcgen::DistinguishedName::new();
        params
            .distinguished_name
            .push(DnType::OrganizationName, "Acme, #1");
        params.distinguished_name.push(DnType::CommonName, name);
        change(&mut params);
        let (key, path) = (KeyPair::generate().unwrap(), self.folder.path().join(name));
        let pem = params.signed_by(&key, &self.issuer).unwrap().pem() + &key.serialize_pem();
        std::fs::write(&path, pem).unwrap();
        path
    }

    fn identity(&self, name: &str) -> Identity {
        let path = self.issue(name, |_| ());
        Identity::load(&path, &path).unwrap()
    }
}

/// Both ends, on non-blocking sockets, once neither has more of the handshake to do.
fn meet(acceptor: &Acceptor, connector: &Connector, host: &str) -> io::Result<[Stream; 2]> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let client = TcpStream::connect(listener.local_addr()?)?;
    let mut ends = [client, listener.accept()?.0].map(Stream::from);
    ends[0].start_tls(connector.session(&format!("{host}:1"))?);
    ends[1].start_tls(acceptor.session());
    while ends.iter().any(Stream::is_handshaking) {
        for end in &mut ends {
            end.tcp().set_nonblocking(true)?;
            end.tcp().set_nodelay(true)?;
            unless_blocked(end.handshake())?;
        }
    }
    Ok(ends)
}

fn unless_blocked<T: Default>(result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(T::default()),
        result => result,
    }
}

#[test]
fn bytes_cross_whole_whatever_the_sizes_and_a_session_holds_about_one_record() {
    let authority = Authority::new();
    let acceptor = Acceptor::new(&authority.identity("server"), ClientAuth::None);
    let connector = Connector::new(&authority.trust(), None, true);
    let [mut client, mut server] = meet(&acceptor, &connector, "localhost").unwrap();
    let data = Vec::from_iter((0..12_000_000u32).map(|it| (it % 251) as u8));
    let sizes = [1, 4, 300, 2048, 16_384, 16_385, 70_000, 1 << 20, 5];
    let (mut writes, mut reads) = (sizes.iter().cycle(), sizes[..8].iter().cycle());
    let (mut sent, mut received) = (0, Vec::new());
    while received.len() < data.len() {
        // Writes outrun reads, so the socket fills.
        for size in writes.by_ref().take(4) {
            let piece = &data[sent..data.len().min(sent + size)];
            sent += unless_blocked(client.write(piece)).unwrap();
        }
        unless_blocked(client.flush()).unwrap();
        let mut buffer = Vec::with_capacity(*reads.next().unwrap());
        unless_blocked(server.receive(&mut buffer)).unwrap();
        received.extend(buffer);
        assert!(server.layer.0.as_ref().unwrap().held_bytes() < 18 << 10);
    }
    assert!(received == data);
    drop(client);
    server.tcp().set_nonblocking(false).unwrap();
    assert_eq!(server.read(&mut [0]).unwrap(), 0);
}

#[test]
fn only_the_trusted_get_through_and_a_certificate_names_its_client() {
    let (ours, other) = (Authority::new(), Authority::new());
    let (trust, server) = (ours.trust(), ours.identity("server"));
    let (alice, mallory) = (ours.identity("alice"), other.identity("mallory"));
    let (required, requested) = (ClientAuth::Required(&trust), ClientAuth::Requested(&trust));
    for (auth, believed, client, host, expected) in [
        (
            required,
            &trust,
            Some(&alice),
            "localhost",
            Ok(Some(r"CN=alice,O=Acme\, \#1")),
        ),
        (requested, &trust, None, "localhost", Ok(None)),
        (required, &trust, None, "localhost", Err("no certificates")),
        (
            requested,
            &trust,
            Some(&mallory),
            "localhost",
            Err("invalid peer certificate"),
        ),
        (
            ClientAuth::None,
            &other.trust(),
            None,
            "localhost",
            Err("invalid peer certificate"),
        ),
        (
            ClientAuth::None,
            &trust,
            None,
            "elsewhere",
            Err("NotValidForName"),
        ),
    ] {
        let connector = Connector::new(believed, client, true);
        let subject = |[_, server]: [Stream; 2]| server.peer_subject();
        match (
            meet(&Acceptor::new(&server, auth), &connector, host).map(subject),
            expected,
        ) {
            (Ok(subject), Ok(expected)) => assert_eq!(subject.as_deref(), expected),
            (Err(error), Err(text)) => assert!(error.to_string().contains(text), "{error}"),
            other => panic!("{other:?}"),
        }
    }
    assert!(trust.check_peer(&alice).is_ok() && trust.check_peer(&mallory).is_err());
}

#[test]
fn a_trusted_certificate_that_is_no_authority_stands_only_for_itself() {
    let ours = Authority::new();
    let changes: [fn(&mut CertificateParams); 3] = [
        |it| it.is_ca = IsCa::NoCa,
        |it| it.is_ca = IsCa::ExplicitNoCa,
        |it| it.key_usages = vec![rcgen::KeyUsagePurpose::DigitalSignature],
    ];
    for pinned in changes.map(Authority::with) {
        let acceptor = Acceptor::new(
            &ours.identity("server"),
            ClientAuth::Required(&pinned.trust()),
        );
        let gets_in = |it| {
            meet(
                &acceptor,
                &Connector::new(&ours.trust(), Some(&it), true),
                "localhost",
            )
            .is_ok()
        };
        let own = pinned.folder.path().join("ca");
        assert!(gets_in(Identity::load(&own, &own).unwrap()));
        assert!(!gets_in(pinned.identity("admin")));
    }
}

#[test]
fn an_expired_issuer_and_a_certificate_for_clients_alone_are_found() {
    let old = Authority::with(|it| it.not_after = rcgen::date_time_ymd(2001, 2, 3));
    let leaf = old.issue("leaf", |it| {
        it.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ClientAuth]
    });
    assert!(
        Identity::load(&leaf, &leaf)
            .unwrap()
            .check_for_server()
            .is_err()
    );
    let chain = [&leaf, &old.folder.path().join("ca")].map(|it| std::fs::read(it).unwrap());
    std::fs::write(&leaf, chain.concat()).unwrap();
    let message = Identity::load(&leaf, &leaf).err().unwrap().to_string();
    assert!(
        message.contains("its issuer's certificate expired"),
        "{message}"
    );
}

#[test]
fn a_file_that_will_not_do_is_named_with_its_fault() {
    let authority = Authority::new();
    let file = |name: &str, text: &str| {
        let path = authority.folder.path().join(name);
        std::fs::write(&path, text).unwrap();
        path
    };
    let (good, other) = (
        authority.issue("good", |_| ()),
        authority.issue("other", |_| ()),
    );
    let old = authority.issue("old", |it| it.not_after = rcgen::date_time_ymd(2001, 2, 3));
    let early = authority.issue("early", |it| {
        it.not_before = rcgen::date_time_ymd(3000, 1, 1)
    });
    let locked = file("locked", "-----BEGIN ENCRYPTED PRIVATE KEY-----\n");
    let (empty, absent) = (file("empty", ""), PathBuf::from("/no/such/file"));
    for (chain, key, culprit, expected) in [
        (&old, &old, &old, "expired at 2001-02-03"),
        (&early, &early, &early, "not valid before 3000"),
        (
            &good,
            &other,
            &other,
            "not the key of the first certificate",
        ),
        (&good, &locked, &locked, "passphrase"),
        (&good, &empty, &empty, "no private key"),
        (&empty, &good, &empty, "no certificate"),
        (&absent, &good, &absent, "No such file"),
    ] {
        let message = Identity::load(chain, key)
            .err()
            .expect(expected)
            .to_string();
        assert!(
            message.starts_with(&format!("cannot use {culprit:?}")),
            "{message}"
        );
        assert!(message.contains(expected), "{message}");
    }
    let text = std::fs::read_to_string(&good)
        .unwrap()
        .replace('\n', "\r\n");
    let saved = file("saved", &format!("\u{feff}{text}"));
    let identity = Identity::load(&saved, &saved).unwrap();
    assert!(identity.check_host("LOCALHOST").is_ok() && identity.check_host("127.0.0.1").is_err());
}
