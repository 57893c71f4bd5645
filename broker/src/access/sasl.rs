//! The server's side of each SASL mechanism: a token in, a token or a verdict out.
//!
//! A user that does not exist gets a made-up credential, the same each time and on every node, and so
//! fails at the same step, with the same words and after the same work as a wrong password does.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use dhara_net::sasl::{self, Mechanism, Scram};
use dhara_replication::metadata::{Access, Credential, Hidden};

use super::{MAX_NAME_BYTES, TokenKeys};

/// Kafka's bounds. The least is the usual number.
pub const ITERATIONS: std::ops::RangeInclusive<u32> = 4096..=16_384;
/// What an exchange keeps between its steps is a few times this.
const MAX_SCRAM_FIRST_BYTES: usize = 2 * MAX_NAME_BYTES;
/// What Kafka's Java client spells its salts in.
const BASE_36: &[u8; 36] = b"0123456789abcdefghijklmnopqrstuvwxyz";
const SALT_BYTES: usize = 25;

/// What a client is expected to send next.
pub enum Exchange {
    First(Mechanism),
    ScramProof(Box<Challenged>),
    /// An acknowledgement that its token is refused (RFC 7628).
    Dismissal(Failure),
}

pub struct Challenged {
    scram: Scram,
    user: String,
    header: String,
    nonce: String,
    transcript: String,
}

pub enum Step {
    Challenge(Exchange, String),
    Done(LoggedIn, String),
}

pub struct LoggedIn {
    pub user: String,
    /// When its token expires, in Unix time.
    pub expires_ms: Option<i64>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Failure {
    /// With the user, if there is one. Another name may be a password in the wrong field.
    Credentials(Option<String>),
    Token(&'static str),
    Protocol(&'static str),
}

const MALFORMED: Failure = Failure::Protocol("the SASL message is malformed");
const IMPERSONATION: Failure = Failure::Protocol("a client cannot act for another user");

impl Failure {
    pub fn for_client(&self) -> String {
        match self {
            Self::Credentials(_) => "Authentication failed: invalid user name or password.".into(),
            Self::Token(_) => "Authentication failed: invalid_token.".into(),
            Self::Protocol(why) => format!("Authentication failed: {why}."),
        }
    }

    pub fn for_log(&self) -> String {
        match self {
            Self::Credentials(Some(user)) => format!("the password of {user:?} is wrong"),
            Self::Credentials(None) => "no such user has a credential for this mechanism".into(),
            Self::Token(why) => format!("its token is not valid: {why}"),
            Self::Protocol(why) => (*why).into(),
        }
    }
}

/// Makes what is stored for a password.
pub fn credential(
    scram: Scram,
    iterations: u32,
    salt: &[u8],
    salted_password: &[u8],
) -> Credential {
    let keys = scram.keys(salted_password);
    Credential {
        iterations,
        salt: Hidden(salt.to_vec()),
        stored_key: Hidden(keys.stored),
        server_key: Hidden(keys.server),
    }
}

impl Exchange {
    /// This can take milliseconds.
    pub fn step(
        self,
        token: &[u8],
        access: &Access,
        keys: Option<&TokenKeys>,
    ) -> Result<Step, Failure> {
        let text = str::from_utf8(token).map_err(|_| MALFORMED);
        match self {
            Self::First(Mechanism::Plain) => plain(text?, access),
            Self::First(Mechanism::Scram(scram)) => challenge(scram, text?, access),
            Self::First(Mechanism::OAuthBearer) => bearer(text?, keys.ok_or(MALFORMED)?),
            Self::ScramProof(challenged) => challenged.check(text?, access),
            Self::Dismissal(failure) => Err(failure),
        }
    }
}

fn done(user: &str, reply: String) -> Step {
    let (user, expires_ms) = (user.to_owned(), None);
    Step::Done(LoggedIn { user, expires_ms }, reply)
}

/// The user's credential and `true`, or one that no password fits.
fn look_up(access: &Access, user: &str, scram: Scram) -> (Credential, bool) {
    let decoy = decoy(access, user, scram);
    match access.credentials.get(&(user.into(), scram as i8)) {
        Some(real) => (Credential::clone(real), true),
        None => (decoy, false),
    }
}

/// Shaped like a real user's, since tools differ in their salts and iterations.
fn decoy(access: &Access, user: &str, scram: Scram) -> Credential {
    let key = access.decoy_key.as_ref().map_or(&[][..], |key| &key.0);
    let mut stream = (0u8..).flat_map(|block| {
        Scram::Sha512.sign(key, &[&[block, scram as u8], user.as_bytes()].concat())
    });
    let models = Vec::from_iter(
        (access.credentials.iter().take(16)).filter(|((_, hash), _)| *hash == scram as i8),
    );
    let choice = usize::from(stream.next().expect("there is a block"));
    let model = models
        .get(choice % models.len().max(1))
        .map(|(_, model)| model);
    let salt = model.map_or(&BASE_36[..SALT_BYTES], |it| &it.salt.0);
    let is_text = salt.iter().all(|byte| BASE_36.contains(byte));
    let spell = |byte: u8| {
        if is_text {
            BASE_36[usize::from(byte) % 36]
        } else {
            byte
        }
    };
    Credential {
        iterations: model.map_or(*ITERATIONS.start(), |it| it.iterations),
        salt: Hidden(stream.take(salt.len()).map(spell).collect()),
        stored_key: Hidden(vec![0; scram.key_bytes()]),
        server_key: Hidden(vec![0; scram.key_bytes()]),
    }
}

/// Like those of Kafka's tools.
pub fn new_salt() -> Vec<u8> {
    let random = sasl::random_key().into_iter().take(SALT_BYTES);
    random.map(|byte| BASE_36[usize::from(byte) % 36]).collect()
}

/// RFC 4616.
fn plain(text: &str, access: &Access) -> Result<Step, Failure> {
    let [acts_for, user, password] = Vec::from_iter(text.splitn(4, '\0'))[..] else {
        return Err(MALFORMED);
    };
    if !acts_for.is_empty() && acts_for != user {
        return Err(IMPERSONATION);
    }
    check_password(user, password, access).map(|()| done(user, String::new()))
}

/// The password may be that of either hash, and both are always tried.
pub fn check_password(user: &str, password: &str, access: &Access) -> Result<(), Failure> {
    let (mut is_known, mut is_right) = (false, false);
    for scram in Scram::ALL {
        let (stored, is_real) = look_up(access, user, scram);
        let salted = scram.salt_password(password.as_bytes(), &stored.salt.0, stored.iterations);
        is_known |= is_real;
        is_right |= is_real & sasl::are_same(&scram.keys(&salted).stored, &stored.stored_key.0);
    }
    match is_right {
        true => Ok(()),
        false => Err(Failure::Credentials(is_known.then(|| user.to_owned()))),
    }
}

/// Splits off a GS2 header, and gives the user that the client would act for, if it names one.
fn after_header(text: &str) -> Option<(Option<String>, &str)> {
    let rest = text.strip_prefix("n,").or(text.strip_prefix("y,"))?;
    match rest.split_once(',')? {
        ("", rest) => Some((None, rest)),
        (named, rest) => Some((Some(sasl::unescape_name(named.strip_prefix("a=")?)?), rest)),
    }
}

fn challenge(scram: Scram, text: &str, access: &Access) -> Result<Step, Failure> {
    let (acts_for, first) = after_header(text)
        .filter(|_| text.len() <= MAX_SCRAM_FIRST_BYTES)
        .ok_or(MALFORMED)?;
    // Any further fields are extensions.
    let mut fields = first.split(',');
    let mut field = |name| {
        fields
            .next()
            .and_then(|it| it.strip_prefix(name))
            .filter(|it| !it.is_empty())
    };
    let user = field("n=").and_then(sasl::unescape_name).ok_or(MALFORMED)?;
    let nonce = [field("r=").ok_or(MALFORMED)?, &sasl::nonce()].concat();
    if acts_for.is_some_and(|other| other != user) {
        return Err(IMPERSONATION);
    }
    let (stored, _) = look_up(access, &user, scram);
    let reply = format!(
        "r={nonce},s={},i={}",
        STANDARD.encode(&stored.salt.0),
        stored.iterations
    );
    let challenged = Challenged {
        scram,
        user,
        header: STANDARD.encode(&text[..text.len() - first.len()]),
        nonce,
        transcript: format!("{first},{reply}"),
    };
    Ok(Step::Challenge(
        Exchange::ScramProof(challenged.into()),
        reply,
    ))
}

impl Challenged {
    fn check(self, text: &str, access: &Access) -> Result<Step, Failure> {
        let (last, proof) = text.rsplit_once(",p=").ok_or(MALFORMED)?;
        let proof = STANDARD.decode(proof).map_err(|_| MALFORMED)?;
        let mut fields = last.split(',');
        let mut field = |name| fields.next().and_then(|it| it.strip_prefix(name));
        // librdkafka before 2.6.1 puts its own nonce in front once more.
        if field("c=") != Some(&self.header)
            || !field("r=").is_some_and(|it| it.ends_with(&self.nonce))
        {
            return Err(MALFORMED);
        }
        let (stored, is_real) = look_up(access, &self.user, self.scram);
        let transcript = format!("{},{last}", self.transcript);
        if !(self
            .scram
            .is_proved(&stored.stored_key.0, &transcript, &proof)
            & is_real)
        {
            return Err(Failure::Credentials(is_real.then_some(self.user)));
        }
        let signature = self.scram.sign(&stored.server_key.0, transcript.as_bytes());
        Ok(done(
            &self.user,
            format!("v={}", STANDARD.encode(signature)),
        ))
    }
}

/// RFC 7628. Extensions are passed over.
fn bearer(text: &str, keys: &TokenKeys) -> Result<Step, Failure> {
    let (acts_for, pairs) = after_header(text).ok_or(MALFORMED)?;
    let auth = pairs
        .split('\x01')
        .find_map(|pair| pair.strip_prefix("auth="));
    let token = auth
        .and_then(|it| it.split_once(' '))
        .filter(|(kind, _)| kind.eq_ignore_ascii_case("bearer"));
    match keys.check(token.ok_or(MALFORMED)?.1.trim()) {
        Ok((user, _)) if acts_for.is_some_and(|other| other != user) => Err(IMPERSONATION),
        Ok((user, expires_ms)) => {
            let expires_ms = Some(expires_ms);
            Ok(Step::Done(LoggedIn { user, expires_ms }, String::new()))
        }
        Err(why) => {
            let refusal = r#"{"status":"invalid_token"}"#.to_owned();
            Ok(Step::Challenge(
                Exchange::Dismissal(Failure::Token(why)),
                refusal,
            ))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCRAM: Scram = Scram::Sha512;

    /// The user `a,b` has the password `pass`, for one hash only.
    fn access() -> Access {
        let (mut access, salt) = (Access::default(), [200; 64]);
        let stored = credential(
            SCRAM,
            5000,
            &salt,
            &SCRAM.salt_password(b"pass", &salt, 5000),
        );
        access
            .credentials
            .insert(("a,b".into(), SCRAM as i8), stored.into());
        access.decoy_key = Some(Hidden(vec![1; 32]));
        access
    }

    fn user(step: Step) -> String {
        match step {
            Step::Done(it, _) => it.user,
            Step::Challenge(..) => panic!("one step too many"),
        }
    }

    /// Gives the challenge without its nonce, and the verdict. `mend` may spoil the last message.
    fn scram(
        header: &str,
        name: &str,
        password: &str,
        mend: fn(String) -> String,
    ) -> (String, Result<String, Failure>) {
        let (access, first) = (access(), format!("n={name},r=mine,tokenauth=false"));
        let step = Exchange::First(Mechanism::Scram(SCRAM)).step(
            format!("{header}{first}").as_bytes(),
            &access,
            None,
        );
        let (next, challenge) = match step {
            Ok(Step::Challenge(next, challenge)) => (next, challenge),
            other => return (String::new(), other.map(user)),
        };
        let fields = Vec::from_iter(challenge.split(',').map(|it| &it[2..]));
        let salt = STANDARD.decode(fields[1]).unwrap();
        let salted = SCRAM.salt_password(password.as_bytes(), &salt, fields[2].parse().unwrap());
        let last = mend(format!("c={},r={}", STANDARD.encode(header), fields[0]));
        let proof = STANDARD.encode(SCRAM.prove(&salted, &format!("{first},{challenge},{last}")));
        let verdict = next.step(format!("{last},p={proof}").as_bytes(), &access, None);
        (fields[1..].join(","), verdict.map(user))
    }

    #[test]
    fn scram_takes_the_right_password_in_every_clients_dialect() {
        let [same, doubled, replayed]: [fn(String) -> String; 3] = [
            |it| it,
            |it| it.replace("r=mine", "r=minemine") + ",x=y",
            |it| it + "x",
        ];
        for (header, password, mend, expected) in [
            ("n,,", "pass", same, Ok("a,b".to_owned())),
            ("y,a=a=2Cb,", "pass", doubled, Ok("a,b".to_owned())),
            (
                "n,,",
                "wrong",
                same,
                Err(Failure::Credentials(Some("a,b".into()))),
            ),
            ("n,,", "pass", replayed, Err(MALFORMED)),
            ("n,a=root,", "pass", same, Err(IMPERSONATION)),
            ("p=tls-unique,,", "pass", same, Err(MALFORMED)),
        ] {
            assert_eq!(
                scram(header, "a=2Cb", password, mend).1,
                expected,
                "{header}"
            );
        }
    }

    #[test]
    fn an_unknown_user_looks_like_a_wrong_password() {
        let [real, unknown, again, other] =
            ["a=2Cb", "x", "x", "y"].map(|name| scram("n,,", name, "wrong", |it| it));
        assert!(unknown.0 == again.0 && unknown.0 != other.0);
        assert!(unknown.0.len() == real.0.len() && unknown.0.ends_with(",5000"));
        assert_eq!(
            real.1.unwrap_err().for_client(),
            unknown.1.unwrap_err().for_client()
        );
        assert_eq!(other.1, Err(Failure::Credentials(None)));
    }

    #[test]
    fn plain_is_checked_against_the_same_credential() {
        for (token, expected) in [
            (&b"\0a,b\0pass"[..], Ok("a,b".to_owned())),
            (b"a,b\0a,b\0pass", Ok("a,b".to_owned())),
            (b"\0a,b\0", Err(Failure::Credentials(Some("a,b".into())))),
            (b"\0x\0pass", Err(Failure::Credentials(None))),
            (b"root\0a,b\0pass", Err(IMPERSONATION)),
            (b"\0a,b\0pass\0", Err(MALFORMED)),
            (b"\0\xff\0pass", Err(MALFORMED)),
        ] {
            let verdict = Exchange::First(Mechanism::Plain).step(token, &access(), None);
            assert_eq!(verdict.map(user), expected, "{token:?}");
        }
    }
}
