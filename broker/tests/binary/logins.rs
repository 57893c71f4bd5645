//! SASL on the wire: what comes before a login, refusals, tokens, and logging in again.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use dhara_net::client::{Connection, Login};
use dhara_net::sasl::Scram;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialDeletion;
use kafka_protocol::messages::*;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::access_requests::*;
use crate::broker::{PATIENCE, eventually, scratch};
use crate::requests::*;

fn plain(user: &str, password: &str) -> Login {
    let (user, password) = (user.into(), password.into());
    Login::Plain { user, password }
}

fn handshake(mechanism: &'static str) -> SaslHandshakeRequest {
    SaslHandshakeRequest::default().with_mechanism(mechanism.into())
}

fn is_served(client: &mut Connection) -> bool {
    client.call(&DescribeClusterRequest::default()).is_ok()
}

#[test]
fn a_wrong_password_and_an_unknown_user_look_alike_and_no_password_is_logged() {
    let guarded = Guarded::start(&[]);
    let long: fn(&str, &str) -> Login = |user, password| Login::Scram {
        scram: Scram::Sha512,
        user: user.into(),
        password: password.into(),
    };
    for login in [scram, long, plain] {
        assert!(is_served(
            &mut connect(&guarded.address, login("admin", PASSWORD)).unwrap()
        ));
        let [wrong, unknown] = [login("admin", "s=same2"), login(PASSWORD, "admin")]
            .map(|it| connect(&guarded.address, it).unwrap_err());
        assert_eq!(wrong.code(), Some(SaslAuthenticationFailed));
        assert_eq!(wrong.to_string(), unknown.to_string());
    }
    guarded.broker.signal(Signal::TERM);
    let (_, log) = guarded.broker.ending();
    assert!(
        log.contains("the password of \"admin\" is wrong") && !log.contains("s=same"),
        "{log}"
    );
}

#[test]
fn after_the_first_version_of_the_handshake_tokens_are_bare() {
    let guarded = Guarded::start(&[]);
    for password in [PASSWORD, "wrong"] {
        let mut client = Connection::connect(&guarded.address, PATIENCE).unwrap();
        assert_eq!(
            client.call_at(&handshake("PLAIN"), 0).unwrap().error_code,
            0
        );
        let mut stream = client.into_stream();
        stream
            .write_all(&framed(format!("\0admin\0{password}").as_bytes()))
            .unwrap();
        if password != PASSWORD {
            assert_eq!(read_until_closed(stream), b"");
            continue;
        }
        assert!(read_payload(&mut stream).is_empty());
        stream.write_all(&raw_request(3, 0, b"", &[0; 4])).unwrap();
        assert!(!read_payload(&mut stream).is_empty());
    }
}

#[test]
fn what_comes_before_a_login_is_bounded_in_kind_size_and_time() {
    let flags = [
        "--set=sasl.enabled.mechanisms=SCRAM-SHA-256",
        "--set=connection.login.timeout.ms=3000",
    ];
    let mut guarded = Guarded::start(&flags);
    let silent = send_raw_to(&guarded.address, &[]);
    let mut client = Connection::connect(&guarded.address, PATIENCE).unwrap();
    let reply = client.call(&handshake("PLAIN")).unwrap();
    assert_eq!(outcome(reply.error_code, ()), Err(UnsupportedSaslMechanism));
    assert_eq!(only(reply.mechanisms), *"SCRAM-SHA-256");
    assert!(is_closed(client.call(&handshake("SCRAM-SHA-256"))));

    for (bytes, logged) in [
        (
            40_000u32.to_be_bytes().to_vec(),
            "sasl.server.max.receive.size",
        ),
        (
            raw_request(18, 0, b"", b"").repeat(9),
            "keeps asking for versions",
        ),
    ] {
        read_until_closed(send_raw_to(&guarded.address, &bytes));
        guarded.broker.await_line(logged);
    }
    assert_eq!(read_until_closed(silent), b"");
    guarded.broker.await_line("connection.login.timeout.ms");
    assert!(is_served(&mut guarded.admin));
}

#[test]
fn a_login_with_a_lifetime_must_be_repeated_by_the_same_user() {
    let mut guarded = Guarded::start(&["--set=connections.max.reauth.ms=3000"]);
    let (mut keen, mut lazy, mut fickle) = (
        guarded.user("ann"),
        guarded.user("ann"),
        guarded.user("ann"),
    );
    let refusal = fickle.log_in(&scram("admin", PASSWORD)).unwrap_err();
    assert_eq!(refusal.code(), Some(SaslAuthenticationFailed));
    assert!(!is_served(&mut fickle));
    eventually("the login runs out", || !is_served(&mut lazy));
    keen.log_in(&scram("ann", PASSWORD)).unwrap();
    assert!(is_served(&mut keen));
}

#[test]
fn users_are_checked_described_and_deleted_and_the_first_is_made_only_once() {
    let mut guarded = Guarded::start(&[]);
    guarded.user("ann");
    let mut alter = |request: AlterUserScramCredentialsRequest| {
        outcome(
            only(guarded.admin.call(&request).unwrap().results).error_code,
            (),
        )
    };
    let good = only(add_user("bob").upsertions);
    for (bad, expected) in [
        (
            vec![good.clone().with_name("".into())],
            UnacceptableCredential,
        ),
        (
            vec![good.clone().with_iterations(4095)],
            UnacceptableCredential,
        ),
        (
            vec![good.clone().with_iterations(-1)],
            UnacceptableCredential,
        ),
        (vec![good.clone().with_mechanism(2)], UnacceptableCredential),
        (
            vec![good.clone().with_mechanism(0)],
            UnsupportedSaslMechanism,
        ),
        (vec![good.clone(), good], DuplicateResource),
    ] {
        assert_eq!(
            alter(AlterUserScramCredentialsRequest::default().with_upsertions(bad)),
            Err(expected)
        );
    }
    let deletion = ScramCredentialDeletion::default()
        .with_name("admin".into())
        .with_mechanism(2);
    let deletion = AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]);
    assert_eq!(
        [alter(deletion.clone()), alter(deletion)],
        [Ok(()), Err(ResourceNotFound)]
    );

    drop(guarded.broker);
    let mut guarded = Guarded::start_in(guarded.folder, &[]);
    let users = guarded
        .admin
        .call(&DescribeUserScramCredentialsRequest::default())
        .unwrap()
        .results;
    let users = users.iter().map(|it| {
        (
            it.user.as_str(),
            Vec::from_iter(
                it.credential_infos
                    .iter()
                    .map(|it| (it.mechanism, it.iterations)),
            ),
        )
    });
    assert_eq!(
        Vec::from_iter(users),
        [("admin", vec![(1, 4096)]), ("ann", vec![(1, 4096)])]
    );
}

struct Issuer(rcgen::KeyPair);

impl Issuer {
    fn new() -> Self {
        Self(rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap())
    }

    fn jwks(&self) -> String {
        let [x, y] =
            [1..33, 33..65].map(|range| URL_SAFE_NO_PAD.encode(&self.0.public_key_raw()[range]));
        let secret = json!({"kty": "oct", "k": URL_SAFE_NO_PAD.encode("shared")});
        json!({"keys": [secret, {"kty": "new"}, {"kty": "EC", "crv": "P-256", "x": x, "y": y}]})
            .to_string()
    }

    fn sign(&self, claims: &Value) -> String {
        let key = EncodingKey::from_ec_der(&self.0.serialize_der());
        jsonwebtoken::encode(&Header::new(Algorithm::ES256), claims, &key).unwrap()
    }
}

#[test]
fn a_token_needs_its_signature_issuer_audience_and_time_and_the_keys_reload() {
    let (folder, issuer, next) = (scratch(), Issuer::new(), Issuer::new());
    let path = folder.path().join("jwks.json");
    std::fs::write(&path, issuer.jwks()).unwrap();
    let guarded = Guarded::start(&[
        &format!(
            "--set=sasl.oauthbearer.jwks.endpoint.url=file://{}",
            path.display()
        ),
        "--set=sasl.oauthbearer.expected.issuer=us",
        "--set=sasl.oauthbearer.expected.audience=other, kafka",
        "--set=connection.failed.authentication.delay.ms=0",
    ]);
    let log_in = |token: &str| connect(&guarded.address, Login::Token(token.into()));
    let now_s = now_ms() / 1000;
    let good = json!({"sub": "admin", "iss": "us", "aud": ["kafka"], "exp": now_s + 600});
    let with = |name: &str, value: Value| {
        let mut claims = good.clone();
        claims[name] = value;
        claims
            .as_object_mut()
            .unwrap()
            .retain(|_, value| !value.is_null());
        issuer.sign(&claims)
    };
    log_in(&issuer.sign(&good))
        .unwrap()
        .quorum()
        .expect("it is the super user");
    let unsigned =
        [json!({"alg": "none"}), good.clone()].map(|it| URL_SAFE_NO_PAD.encode(it.to_string()));
    for (case, token) in [
        next.sign(&good),
        unsigned.join(".") + ".",
        jsonwebtoken::encode(
            &Header::default(),
            &good,
            &EncodingKey::from_secret(b"shared").unwrap(),
        )
        .unwrap(),
        with("exp", json!(now_s - 600)),
        with("exp", Value::Null),
        with("nbf", json!(now_s + 600)),
        with("iss", json!("them")),
        with("iss", Value::Null),
        with("aud", json!("web")),
        with("aud", Value::Null),
        with("sub", Value::Null),
    ]
    .iter()
    .enumerate()
    {
        assert_eq!(
            log_in(token).unwrap_err().code(),
            Some(SaslAuthenticationFailed),
            "{case}"
        );
    }
    let mut brief = log_in(&with("exp", json!(now_ms() / 1000 + 1))).unwrap();
    eventually("the token runs out", || !is_served(&mut brief));

    std::fs::write(&path, "{").unwrap();
    guarded.broker.await_line("jwks.json\": it is not JSON");
    log_in(&issuer.sign(&good)).unwrap();
    std::fs::write(&path, next.jwks()).unwrap();
    guarded.broker.await_line("reloaded the keys for tokens");
    assert!(log_in(&next.sign(&good)).is_ok() && log_in(&issuer.sign(&good)).is_err());
}
