//! Logging in to the API with an OpenID Connect provider's tokens.

use nodeseed_core::model::step::Step;
use nodeseed_core::spec::Oidc;

const PREFIX: &str = "oidc:";

/// The file of the provider's authority, if it has its own, and the API server's flags.
pub(crate) fn authority_and_flags(oidc: &Oidc, path: &str) -> (Option<Step>, Vec<(&'static str, String)>) {
    let prefix = |given: &Option<String>| given.clone().unwrap_or(PREFIX.into());
    let flags = [
        ("oidc-issuer-url", Some(oidc.issuer_url.clone())),
        ("oidc-client-id", Some(oidc.client_id.clone())),
        ("oidc-ca-file", oidc.ca.as_ref().map(|_| path.into())),
        ("oidc-username-claim", oidc.username_claim.clone()),
        ("oidc-username-prefix", Some(prefix(&oidc.username_prefix))),
        ("oidc-groups-claim", oidc.groups_claim.clone()),
        ("oidc-groups-prefix", oidc.groups_claim.as_ref().map(|_| prefix(&oidc.groups_prefix))),
    ];
    let required =
        oidc.required_claims.iter().map(|(claim, value)| ("oidc-required-claim", format!("{claim}={value}")));
    let flags = flags.into_iter().filter_map(|(name, value)| Some((name, value?))).chain(required);
    (oidc.ca.as_ref().map(|ca| Step::file(path, 0o644, ca.expose())), flags.collect())
}
