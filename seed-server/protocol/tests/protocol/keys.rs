//! The vectors were computed with Python's `hmac` and OpenSSL. Keys in use depend on them: never change one.

use crate::{keys, root};
use nodeseed_protocol::*;
use std::collections::BTreeSet;

const ROOT: &str = "nsk1-root-000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1fae236638";
const SERVER: &str = "nsk1-server-65f55c816881f05d\
    eebe8997856c3a2e539c3faecfdfcdfdd0425139e01a5a437b79933637877fce\
    d8c5df54b1612a0b5e2aa6a4d91adf52cc0e5b9aa1f1f29d1c9da74fed7f83b1ead24176";
const AGENT: &str = "nsk1-agent-65f55c816881f05d\
    7f383d0bb22b3a610aebdfcbad23e8fc2fc78f189077dd4ef475e889afb8284e\
    d8c5df54b1612a0b5e2aa6a4d91adf52cc0e5b9aa1f1f29d1c9da74fed7f83b13473092c";
const VERIFIER: &str = "d8c5df54b1612a0b5e2aa6a4d91adf52cc0e5b9aa1f1f29d1c9da74fed7f83b1";

#[test]
fn derivations_and_strings_never_change() {
    let (root, Keyring { server, agent }) = (root(), keys());
    let node: NodeKey = serde_json::from_value([9; 32].into()).unwrap();
    for (derived, expected) in [
        (root.expose(), ROOT),
        (root.id(), "65f55c816881f05d"),
        (root.admin_bearer(), "5876960562d7a2f022da59dd8d89a96580d70abe99137f60e176f6ffd0b119a9"),
        (hex::encode(root.tls_seed()), "23e8e0784e1ee51656baafae5f8411ab10dd4b6bd01c1f81886b3e7790462572"),
        (root.password("token"), "5c23f2da46ca1d66f5af1586db988cc78133186a422cf358968f8ed077efe766"),
        (server.expose(), SERVER),
        (server.bearer(), "5196cc02f58c560de6bf55b9a6e161e7713f8ba1de88e0e132133f244c57a499"),
        (agent.expose(), AGENT),
        (agent.verifier().to_string(), VERIFIER),
        (agent.bearer_hash(), "d77b71baeeba81b5d4e0e4a205c603e64bc096e4ff7fc6299aba0d8bfceba74b"),
        (agent.id(), "d77b71baeeba81b5d4e0e4a205c603e64bc096e4ff7fc6299aba0d8bfceba74b"),
        (node.node_id(), "4e0420c7d91631499ffd11bbf56b6f80"),
    ] {
        assert_eq!(derived, expected);
    }
}

#[test]
fn keys_read_back_however_they_were_pasted() {
    let pasted = |key: &str| [key.into(), format!("  {key}\r\n"), key.to_uppercase()];
    for text in pasted(ROOT) {
        assert_eq!(text.parse::<RootKey>().unwrap().expose(), ROOT);
    }
    for (key, role) in [(SERVER, Role::Server), (AGENT, Role::Agent)] {
        for text in pasted(key) {
            let read: RoleKey = text.parse().unwrap();
            assert_eq!((read.role(), read.root_id(), read.expose()), (role, root().id(), key.into()));
        }
    }
    assert_eq!(VERIFIER.parse(), Ok(keys().server.verifier()));
}

/// The key cut short at, mistyped at, and lengthened at each of its digits.
fn damaged(key: &str) -> impl Iterator<Item = String> {
    (key.rfind('-').unwrap() + 1..key.len()).flat_map(|at| {
        let (before, after) = (&key[..at], &key[at + 1..]);
        let other = if &key[at..=at] == "0" { '1' } else { '0' };
        let longer = format!("{}0{after}", &key[..=at]);
        [before.into(), format!("{before}{other}{after}"), format!("{before}é{after}"), longer]
    })
}

#[test]
fn a_damaged_key_is_refused() {
    for text in damaged(ROOT) {
        assert_eq!(text.parse::<RootKey>().err(), Some(KeyError::Damaged), "{text}");
    }
    for text in damaged(SERVER).chain([AGENT.replace("agent", "server")]) {
        assert_eq!(text.parse::<RoleKey>().err(), Some(KeyError::Damaged), "{text}");
    }
    assert_eq!(VERIFIER[2..].parse::<Verifier>(), Err(KeyError::Verifying));
}

#[test]
fn a_key_of_another_kind_is_refused() {
    assert!(matches!(SERVER.parse::<RootKey>(), Err(KeyError::Kind(_))));
    for text in [ROOT, "", &SERVER.replace("nsk1", "nsk2")] {
        assert!(matches!(text.parse::<RoleKey>(), Err(KeyError::Kind(_))));
    }
}

#[test]
fn each_role_and_generation_has_its_own_bearer() {
    let rings = [root().keyring(1, 1), root().keyring(2, 2)];
    let bearers: BTreeSet<_> =
        rings.iter().flat_map(|ring| [ring.server.bearer(), ring.agent.bearer()]).collect();
    assert_eq!(bearers.len(), 4);
    let hash = rings[0].agent.bearer_hash();
    assert_eq!(bearers.iter().filter(|bearer| bearer_matches(bearer, &hash)).count(), 1);
    assert!(!bearer_matches(&hash, &hash));
}

#[test]
fn debug_output_holds_no_key() {
    assert_eq!(format!("{:?}", keys()), "Keyring { server: <server key>, agent: <agent key> }");
    assert_eq!(format!("{:?}", NodeKey::generate()), "<node key>");
}
