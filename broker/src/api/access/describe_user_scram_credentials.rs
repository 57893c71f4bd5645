//! DescribeUserScramCredentials, v0. It tells hashes and iterations, and nothing secret.

use dhara_replication::metadata::{Access, Operation};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{
    DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
};
use kafka_protocol::protocol::{StrBytes, VersionRange};

use crate::access::On;
use crate::api::cluster::Cluster;
use crate::api::refusal::{Failure, on_wire, permit};
use crate::api::verdicts::{Verdict, first_mentions};

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 0 };

pub async fn handle(
    cluster: &impl Cluster,
    request: DescribeUserScramCredentialsRequest,
    _version: i16,
) -> DescribeUserScramCredentialsResponse {
    let (allowed, image) = (
        permit(cluster, Operation::Describe, On::Cluster),
        cluster.image(),
    );
    let mut users = Vec::from_iter(request.users.into_iter().flatten().map(|it| it.name));
    if users.is_empty() && allowed.is_ok() {
        users.extend(
            image
                .access()
                .credentials
                .keys()
                .map(|(user, _)| user.to_string().into()),
        );
        users.dedup();
    }
    let results = first_mentions(&users, |user| user).map(|(user, once)| {
        let once = once.map_err(|it| Failure::new(ResponseError::DuplicateResource, it.message));
        describe(image.access(), user, allowed.clone().and(once))
    });
    let results = results.collect();
    let (code, message) = on_wire(allowed);
    DescribeUserScramCredentialsResponse::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_results(results)
}

fn describe(
    access: &Access,
    user: &StrBytes,
    mut verdict: Verdict,
) -> DescribeUserScramCredentialsResult {
    let key = |hash| (user.as_str().into(), hash);
    let own = access
        .credentials
        .range(key(i8::MIN)..=key(i8::MAX))
        .filter(|_| verdict.is_ok());
    let infos = Vec::from_iter(own.map(|((_, hash), credential)| {
        CredentialInfo::default()
            .with_mechanism(*hash)
            .with_iterations(credential.iterations.cast_signed())
    }));
    if infos.is_empty() {
        verdict = verdict.and(Err(Failure::new(
            ResponseError::ResourceNotFound,
            "There is no such user.",
        )));
    }
    let (code, message) = on_wire(verdict);
    DescribeUserScramCredentialsResult::default()
        .with_user(user.clone())
        .with_error_code(code)
        .with_error_message(message)
        .with_credential_infos(infos)
}
