//! When a member whose address is gone takes the one that its machine has now.

use super::clauses::Clause;
use super::turns;
use crate::model::journal::{Identity, Journal, Stage};
use ipnet::IpNet;
use std::net::IpAddr;
use std::time::Duration;

/// DHCP may take one address away a moment before it gives the same one back.
const IN_SAME_NETWORK: Duration = Duration::from_secs(2);
/// At a boot, the card on another network may be up long before the right one.
const ELSEWHERE: Duration = Duration::from_secs(60);

/// `network` is that of the address which the pool's rule chooses now.
pub fn may_move(own: IpAddr, network: IpNet, missing_for: Duration) -> bool {
    missing_for >= if network.contains(&own) { IN_SAME_NETWORK } else { ELSEWHERE }
        && Clause::AddressesAreFollowed.holds()
}

/// The node keeps its name.
pub fn moved(journal: &Journal, address: IpAddr) -> Journal {
    let Some(identity) = journal.identity.clone() else { return journal.clone() };
    let next = Journal {
        moved_from: [&journal.moved_from[..], &[identity.address]].concat(),
        identity: Some(Identity { address, ..identity }),
        ..journal.clone()
    };
    // A later sequence would give back a turn that has begun, and that raises it anyway when it ends.
    if matches!(journal.stage, Stage::Updating { .. }) { next } else { turns::skip(&next, 0) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_network_must_be_all_that_there_is_for_a_minute() {
        for (network, seconds, expected) in [
            ("10.0.0.0/24", 1, false),
            ("10.0.0.0/24", 2, true),
            ("192.168.0.0/24", 59, false),
            ("192.168.0.0/24", 60, true),
        ] {
            let moves =
                may_move([10, 0, 0, 5].into(), network.parse().unwrap(), Duration::from_secs(seconds));
            assert_eq!(moves, expected, "{network} after {seconds} s");
        }
    }
}
