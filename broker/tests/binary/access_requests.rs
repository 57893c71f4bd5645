//! A broker with guards, and requests about users and ACLs.

use dhara_net::client::{Connection, Error, Login, Security};
use dhara_net::sasl::Scram;
use dhara_replication::metadata::{Operation, ResourceType};
use kafka_protocol::messages::AlterUserScramCredentialsRequest;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::create_acls_request::AclCreation;
use tempfile::TempDir;

use crate::broker::{Broker, PATIENCE, scratch};

/// Everybody's.
pub const PASSWORD: &str = "open, s=same";
pub const PREFIXED: i8 = 4;
pub const DENY: i8 = 2;

/// It has `--authorize`, and `admin` for its first user and its super user. The address of `broker` is
/// in plain text.
pub struct Guarded {
    pub broker: Broker,
    /// Of its SASL_PLAINTEXT listener.
    pub address: String,
    pub admin: Connection,
    pub folder: TempDir,
}

impl Guarded {
    pub fn start(flags: &[&str]) -> Self {
        Self::start_in(scratch(), flags)
    }

    pub fn start_in(folder: TempDir, flags: &[&str]) -> Self {
        let password = folder.path().join("password");
        std::fs::write(&password, format!("{PASSWORD}\r\n")).unwrap();
        let own = "--listen 127.0.0.1:0 --listen SASL_PLAINTEXT://127.0.0.1:0 --authorize \
            --set super.users=User:other;User:admin --first-user admin --first-password-file";
        let own = own.split(' ').chain(password.to_str());
        let mut broker = Broker::spawn(
            &folder.path().join("data"),
            &Vec::from_iter(own.chain(flags.iter().copied())),
        );
        let address = broker.await_address("also takes clients on ");
        broker.address = broker.await_address("listening on ");
        let admin = connect(&address, scram("admin", PASSWORD)).unwrap();
        Self {
            broker,
            address,
            admin,
            folder,
        }
    }

    /// Makes a user with no rights, and logs in.
    pub fn user(&mut self, name: &str) -> Connection {
        let reply = self.admin.call(&add_user(name)).unwrap();
        assert_eq!(reply.results[0].error_code, 0, "{reply:?}");
        connect(&self.address, scram(name, PASSWORD)).unwrap()
    }
}

pub fn connect(address: &str, login: Login) -> Result<Connection, Error> {
    let (tls, login) = (None, Some(login));
    Connection::connect_with(address, &Security { tls, login }, PATIENCE)
}

pub fn scram(user: &str, password: &str) -> Login {
    let (scram, user, password) = (Scram::Sha256, user.into(), password.into());
    Login::Scram {
        scram,
        user,
        password,
    }
}

pub fn add_user(name: &str) -> AlterUserScramCredentialsRequest {
    let salted = Scram::Sha256.salt_password(PASSWORD.as_bytes(), b"salt", 4096);
    let credential = ScramCredentialUpsertion::default()
        .with_name(name.to_owned().into())
        .with_mechanism(Scram::Sha256 as i8)
        .with_iterations(4096)
        .with_salt("salt".into())
        .with_salted_password(salted.into());
    AlterUserScramCredentialsRequest::default().with_upsertions(vec![credential])
}

/// For a literal name, from any host.
pub fn allow(user: &str, operation: Operation, kind: ResourceType, name: &str) -> AclCreation {
    AclCreation::default()
        .with_principal(format!("User:{user}").into())
        .with_host("*".into())
        .with_resource_type(kind as i8)
        .with_resource_name(name.to_owned().into())
        .with_resource_pattern_type(3)
        .with_operation(operation as i8)
        .with_permission_type(3)
}
