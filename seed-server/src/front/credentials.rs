//! Who a request is from.

use super::gate::Seat;
use super::refused::Refused;
use super::routes::App;
use crate::hosted::Hosted;
use crate::seed::{Access, refusal};
use axum::extract::FromRequestParts;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use nodeseed_protocol::RefusalKind::{TooMany, Unauthorized};
use nodeseed_protocol::sha256_hex;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

const UNKNOWN: &str = "this seed knows no such cluster and key";

/// A request that has shown a key, has a seat, and finds the store within reach.
pub struct Admitted {
    pub access: Access,
    pub address: IpAddr,
    bearer_hash: String,
}

impl Admitted {
    /// A key may be replaced, or its cluster removed, while a request waits.
    pub fn check_again(&self, app: &App) -> Result<(), Refused> {
        let now = app.seed.authenticate(&self.access.config.id, &self.bearer_hash);
        let same = now.is_some_and(|now| now.caller == self.access.caller);
        if same { Ok(()) } else { Err(refusal(Unauthorized, UNKNOWN).into()) }
    }
}

impl FromRequestParts<Arc<App>> for Admitted {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Refused> {
        let (root_id, seat, address) = origin(parts, app);
        let bearer_hash = bearer(parts).map(sha256_hex).unwrap_or_default();
        let Some(access) = app.seed.authenticate(&root_id, &bearer_hash) else {
            return Err(match app.failures.count(address, Instant::now()) {
                None => refusal(Unauthorized, UNKNOWN).into(),
                Some(pause) => Refused::from(refusal(
                    TooMany,
                    format!("{UNKNOWN}, and this address has failed too often"),
                ))
                .retry_after(pause.as_millis().div_ceil(1000) as u64),
            });
        };
        if !seat.join(&root_id, access.caller) {
            return Err(
                refusal(TooMany, "the seed is at its maxConnections, and this key has its share").into()
            );
        }
        app.seed.backend.condition.borrow().allows_serving()?;
        Ok(Self { access, address, bearer_hash })
    }
}

/// A request on a route that needs no key. Its connection stays a stranger's.
pub struct Stranger {
    pub root_id: String,
    pub cluster: Arc<Hosted>,
    pub address: IpAddr,
}

impl FromRequestParts<Arc<App>> for Stranger {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Refused> {
        let (root_id, _, address) = origin(parts, app);
        let cluster = app.seed.hosted(&root_id).ok_or_else(|| refusal(Unauthorized, UNKNOWN))?;
        app.seed.backend.condition.borrow().allows_serving()?;
        Ok(Self { root_id, cluster, address })
    }
}

/// The root id that it is for, its connection's seat, and its sender's address.
fn origin<'a>(parts: &'a Parts, app: &App) -> (String, &'a Seat, IpAddr) {
    let root_id = parts.uri.path().split('/').nth(3).unwrap_or_default().to_owned();
    let seat = parts.extensions.get::<Arc<Seat>>().expect("the listener seats every connection");
    (root_id, seat, forwarded_for(parts).filter(|_| app.behind_proxy).unwrap_or(seat.address))
}

fn bearer(parts: &Parts) -> Option<&str> {
    let (scheme, bearer) = parts.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("Bearer").then(|| bearer.trim())
}

/// The last address is the one that the proxy saw. The client may have written the others.
fn forwarded_for(parts: &Parts) -> Option<IpAddr> {
    let header = parts.headers.get_all("x-forwarded-for").iter().next_back()?;
    header.to_str().ok()?.rsplit(',').next()?.trim().parse().ok()
}
