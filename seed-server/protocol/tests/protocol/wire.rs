//! Old images meet newer seeds. The files in `v1/` were written by the first release: never change one.

use crate::keys;
use nodeseed_protocol::*;
use serde_json::{from_str, from_value, json, to_value};

#[test]
fn a_stored_cluster_of_the_first_release_still_reads_and_opens() {
    let cluster: Cluster = from_str(include_str!("v1/cluster.json")).unwrap();
    assert_eq!(
        cluster.phase,
        Phase::Established { cluster: "one".into(), claim_id: Some("claim-1".into()), founder: None }
    );
    assert_eq!(cluster.agent_bearer_hash, Some(keys().agent.bearer_hash()));
    let ticket = Subject::Ticket(Role::Agent).find(&cluster.records).unwrap();
    assert_eq!(ticket.open(&keys().agent, &[]).unwrap(), b"plain");
    assert_eq!(cluster.slot.unwrap().holder.open(&keys().server, Purpose::Joining).unwrap(), b"plain");
}

#[test]
fn requests_keep_their_spelling_and_ignore_unknown_fields() {
    let renew = Request::Renew { claim_id: "c".into(), pin: false };
    assert_eq!(to_value(&renew).unwrap(), json!({"action": "renew", "claimId": "c", "pin": false}));
    assert_eq!(from_value::<Request>(json!({"action": "renew", "claimId": "c", "later": 1})).unwrap(), renew);
}

#[test]
fn a_refusal_of_a_later_kind_still_reads() {
    for (kind, expected) in [("claim-lost", RefusalKind::ClaimLost), ("later", RefusalKind::Unknown)] {
        assert_eq!(
            from_value::<Refusal>(json!({"kind": kind, "message": "", "later": 1})).unwrap().kind,
            expected
        );
    }
}
