//! All that a stranger can send before it has logged in, and the files that decide whether it may.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::LazyLock;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair as _};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use dhara::config::{Settings, TokenSettings};
use dhara::fuzzing::TokenKeys;
use dhara::fuzzing::sasl::{Exchange, LoggedIn, Step, credential};
use dhara_net::sasl::{Mechanism, Scram};
use dhara_net::stream::Stream;
use dhara_net::tls::{Acceptor, ClientAuth, Connector, Identity, Trust};
use dhara_replication::metadata::{Access, Hidden};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair, PKCS_ED25519};
use serde_json::{Value, json};

use crate::rigs::Scratch;
use crate::{Probe, SEPARATOR, Target, pieces, substitute};

const USER: &str = "a,b";
const PASSWORD: &str = "pencil";
const SALT: &[u8] = b"salt";
const HEADER: &str = r#"{"alg":"EdDSA","kid":"k"}"#;
const CLAIMS: &str = r#"{"iss":"us","aud":["dhara"],"sub":"a,b","nbf":5,"exp":99999999999}"#;

pub const TARGET: Target = Target {
    name: "logins",
    memory_bytes: 8 << 20,
    probes: &[
        Probe {
            name: "sasl",
            run: |input| sasl(input).is_some(),
            seeds: sasl_seeds,
        },
        Probe {
            name: "token",
            run: |input| token(input).is_some(),
            seeds: || vec![[HEADER.as_bytes(), CLAIMS.as_bytes()].join(SEPARATOR)],
        },
        Probe {
            name: "jwks",
            run: jwks,
            seeds: || vec![key_set()],
        },
        Probe {
            name: "certificate",
            run: |input| certificate(input).is_some(),
            seeds: || vec![self_signed(false), self_signed(true)],
        },
        Probe {
            name: "handshake",
            run: handshake,
            seeds: || vec![client_hello()],
        },
    ],
};

/// The user has one iteration, and so has any that is made up in its likeness.
static ACCESS: LazyLock<Access> = LazyLock::new(|| {
    let mut access = Access::default();
    for scram in Scram::ALL {
        let stored = credential(scram, 1, SALT, &salted(scram));
        (access.credentials).insert((USER.into(), scram as i8), stored.into());
    }
    access.decoy_key = Some(Hidden(vec![1; 32]));
    access
});

/// The same in each run, so that a saved input means the same.
static SIGNER: LazyLock<Ed25519KeyPair> =
    LazyLock::new(|| Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap());

static TOKEN_SETTINGS: LazyLock<TokenSettings> = LazyLock::new(|| {
    let settings = Settings::new([
        ("sasl.oauthbearer.jwks.endpoint.url", "keys"),
        ("sasl.oauthbearer.expected.issuer", "us"),
        ("sasl.oauthbearer.expected.audience", "dhara"),
    ]);
    settings.unwrap().security.tokens.unwrap()
});

static KEYS: LazyLock<TokenKeys> =
    LazyLock::new(|| TokenKeys::parse(&key_set(), TOKEN_SETTINGS.clone()).unwrap());

fn salted(scram: Scram) -> Vec<u8> {
    scram.salt_password(PASSWORD.as_bytes(), SALT, 1)
}

fn key_set() -> Vec<u8> {
    let (own, other) = (SIGNER.public_key().as_ref(), [0xc3; 32]);
    let [own, other] = [own, &other].map(|it| URL_SAFE_NO_PAD.encode(it));
    let set = json!({"keys": [
        {"kty": "OKP", "crv": "Ed25519", "kid": "k", "use": "sig", "alg": "EdDSA", "x": own},
        {"kty": "EC", "crv": "P-256", "x": other, "y": other},
        {"kty": "RSA", "n": other, "e": "AQAB"},
        {"kty": "oct", "k": other},
    ]});
    set.to_string().into_bytes()
}

fn sign(header: &[u8], claims: &[u8]) -> String {
    let signed = [header, claims]
        .map(|it| URL_SAFE_NO_PAD.encode(it))
        .join(".");
    let signature = URL_SAFE_NO_PAD.encode(SIGNER.sign(signed.as_bytes()));
    format!("{signed}.{signature}")
}

/// A byte that chooses the mechanism, and the client's messages. In those, `$NONCE` stands for the
/// server's, `,p=$PROOF` for the right proof of what precedes it, and `$TOKEN` for a valid token.
fn sasl(input: &[u8]) -> Option<()> {
    let (choice, messages) = input.split_first()?;
    let mechanism = Mechanism::ALL[usize::from(*choice) % Mechanism::ALL.len()];
    let (mut exchange, mut transcript) = (Exchange::First(mechanism), Vec::new());
    let (mut nonce, mut has_secret) = (String::new(), false);
    for message in pieces(messages) {
        let message = substitute(message, b"$NONCE", |_| nonce.clone().into());
        let message = match mechanism {
            Mechanism::Plain => {
                has_secret = message.ends_with(format!("\0{PASSWORD}").as_bytes());
                message
            }
            Mechanism::Scram(scram) => substitute(&message, b",p=$PROOF", |last| {
                has_secret = true;
                let whole = [&transcript, last].concat();
                let proof = scram.prove(&salted(scram), &String::from_utf8_lossy(&whole));
                format!(",p={}", STANDARD.encode(proof)).into()
            }),
            Mechanism::OAuthBearer => substitute(&message, b"$TOKEN", |_| {
                has_secret = true;
                sign(HEADER.as_bytes(), CLAIMS.as_bytes()).into()
            }),
        };
        match exchange.step(&message, &ACCESS, Some(&KEYS)).ok()? {
            Step::Done(LoggedIn { user, .. }, _) => {
                assert!(has_secret && user == USER, "{user:?} got in");
                return Some(());
            }
            Step::Challenge(next, challenge) => {
                let first = message.splitn(3, |byte| *byte == b',').last()?;
                transcript = [first, b",", challenge.as_bytes(), b","].concat();
                (exchange, nonce) = (next, challenge.split(',').next()?.get(2..)?.into());
            }
        }
    }
    None
}

fn sasl_seeds() -> Vec<Vec<u8>> {
    let messages = |mechanism| match mechanism {
        Mechanism::Plain => vec!["a,b\0a,b\0pencil"],
        Mechanism::Scram(_) => vec!["n,,n=a=2Cb,r=mine,x=y", "c=biws,r=$NONCE,p=$PROOF"],
        Mechanism::OAuthBearer => vec!["n,a=a=2Cb,\x01x=y\x01auth=Bearer $TOKEN\x01\x01"],
    };
    let seed = |(choice, mechanism)| {
        let messages = Vec::from_iter(messages(mechanism).into_iter().map(str::as_bytes));
        [vec![choice], messages.join(SEPARATOR)].concat()
    };
    (0..).zip(Mechanism::ALL).map(seed).collect()
}

/// A token's header and claims, which the right key then signs.
fn token(input: &[u8]) -> Option<()> {
    let [header, claims] = pieces(input)[..] else {
        return None;
    };
    let (user, expires_ms) = KEYS.check(&sign(header, claims)).ok()?;
    let claims: Value = serde_json::from_slice(claims).expect("the claims are JSON");
    let names = |claim: &Value, wanted: &str| {
        claim == wanted || (claim.as_array()).is_some_and(|all| all.contains(&json!(wanted)))
    };
    assert!(names(&claims["iss"], "us") && names(&claims["aud"], "dhara"));
    assert!(claims["sub"] == user && expires_ms > 1_700_000_000_000);
    Some(())
}

/// The file of keys. Whatever it holds, a token that another key has signed stays out.
fn jwks(input: &[u8]) -> bool {
    let Ok(keys) = TokenKeys::parse(input, TOKEN_SETTINGS.clone()) else {
        return false;
    };
    let _ = keys.check(&sign(HEADER.as_bytes(), CLAIMS.as_bytes()));
    for algorithm in ["ES256", "ES384", "RS256", "PS256", "HS256", "none"] {
        let header = json!({"alg": algorithm}).to_string();
        let token = sign(header.as_bytes(), CLAIMS.as_bytes());
        assert!(keys.check(&token).is_err(), "{algorithm}");
    }
    true
}

fn key_pair() -> KeyPair {
    let der = SIGNER.to_pkcs8v1().unwrap();
    KeyPair::from_pkcs8_der_and_sign_algo(&der.as_ref().into(), &PKCS_ED25519).unwrap()
}

fn self_signed(is_authority: bool) -> Vec<u8> {
    let names = ["localhost", "127.0.0.1"].map(String::from);
    let mut params = CertificateParams::new(names).unwrap();
    (params.distinguished_name).push(DnType::OrganizationName, "#Acme, a=b");
    (params.distinguished_name).push(DnType::CustomDnType(vec![1, 2, 3]), "x");
    if is_authority {
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    }
    params.self_signed(&key_pair()).unwrap().der().to_vec()
}

/// Both ends of a connection on loopback, which do not block.
fn connected() -> [TcpStream; 2] {
    static LISTENER: LazyLock<TcpListener> =
        LazyLock::new(|| TcpListener::bind("127.0.0.1:0").unwrap());
    let client = TcpStream::connect(LISTENER.local_addr().unwrap()).unwrap();
    [client, LISTENER.accept().unwrap().0].map(|end| {
        end.set_nonblocking(true).unwrap();
        end.set_nodelay(true).unwrap();
        end
    })
}

/// A certificate that is trusted for itself, with its key.
fn load(der: &[u8]) -> Option<(Trust, Identity)> {
    static KEY: LazyLock<String> = LazyLock::new(|| key_pair().serialize_pem());
    let (text, key) = (STANDARD.encode(der), &*KEY);
    let pem = format!("-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----\n{key}");
    let file = Scratch::holding(pem.as_bytes());
    let path = file.path();
    Some((Trust::load(&path).ok()?, Identity::load(&path, &path).ok()?))
}

/// A certificate in DER, which both ends of a connection then show.
fn certificate(input: &[u8]) -> Option<()> {
    let (trust, identity) = load(input)?;
    let _ = (
        identity.check_for_server(),
        identity.check_host("localhost"),
    );
    trust.check_peer(&identity).ok()?;
    let acceptor = Acceptor::new(&identity, ClientAuth::Required(&trust));
    let connector = Connector::new(&trust, Some(&identity), false);
    let mut ends = connected().map(Stream::from);
    ends[0].start_tls(connector.session("localhost:1").unwrap());
    ends[1].start_tls(acceptor.session());
    while ends.iter().any(Stream::is_handshaking) {
        for end in &mut ends {
            match end.handshake() {
                Err(error) if error.kind() != ErrorKind::WouldBlock => return None,
                _ => {}
            }
        }
    }
    let subject = ends[1].peer_subject().expect("it showed one");
    assert!(!subject.contains(['\n', '\0']), "{subject:?}");
    Some(())
}

static ENDS: LazyLock<(Acceptor, Connector)> = LazyLock::new(|| {
    let (trust, identity) = load(&self_signed(false)).unwrap();
    let acceptor = Acceptor::new(&identity, ClientAuth::Requested(&trust));
    (acceptor, Connector::new(&trust, None, true))
});

fn client_hello() -> Vec<u8> {
    let ([client, mut server], mut hello) = (connected(), Vec::new());
    let mut client = Stream::from(client);
    client.start_tls(ENDS.1.session("localhost:1").unwrap());
    assert_eq!(
        client.handshake().unwrap_err().kind(),
        ErrorKind::WouldBlock
    );
    drop(client);
    server.set_nonblocking(false).unwrap();
    server.read_to_end(&mut hello).unwrap();
    hello
}

/// All that a client sends to a TLS listener. It cannot know the server's half, so it never finishes.
fn handshake(input: &[u8]) -> bool {
    let [mut client, server] = connected();
    client.write_all(input).unwrap();
    client.shutdown(Shutdown::Write).unwrap();
    server.set_nonblocking(false).unwrap();
    let mut server = Stream::from(server);
    server.start_tls(ENDS.0.session());
    loop {
        match server.handshake() {
            Ok(is_done) => assert!(!is_done, "a handshake was replayed"),
            Err(error) => return error.kind() == ErrorKind::UnexpectedEof,
        }
    }
}
