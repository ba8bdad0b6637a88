use crate::{foreign_keys, keys, root};
use nodeseed_protocol::*;

const PLAIN: &[u8] = b"join token";

fn record(subject: Subject) -> Record {
    Record::seal(&keys(), subject, Edition { era: 3, revision: 4 }, &["ipv6"], PLAIN)
}

fn flip(text: &mut String) {
    let other = if text.starts_with('0') { "1" } else { "0" };
    text.replace_range(..1, other);
}

#[test]
fn a_record_opens_only_with_its_readers_key() {
    for (subject, reader, other) in [
        (Subject::Spec(Role::Agent), Role::Agent, Role::Server),
        (Subject::Ticket(Role::Agent), Role::Agent, Role::Server),
        (Subject::Spec(Role::Server), Role::Server, Role::Agent),
        (Subject::Ticket(Role::Server), Role::Server, Role::Agent),
        (Subject::Kubeconfig, Role::Server, Role::Agent),
    ] {
        let record = record(subject);
        let open = |key| record.open(key, &["ipv6"]);
        let (keys, rotated, foreign) = (keys(), root().keyring(1, 3), foreign_keys());
        assert_eq!(open(keys.of(reader)).unwrap(), PLAIN);
        assert_eq!(open(keys.of(other)), Err(RecordError::OtherKey(subject.name())));
        assert_eq!(open(&rotated.agent), Err(RecordError::OtherKey(subject.name())));
        assert_eq!(open(foreign.of(reader)), Err(RecordError::Forged(subject.name())));
        assert_eq!(record.is_for_agents(), reader == Role::Agent);
    }
}

#[test]
fn a_change_to_any_field_of_a_record_is_noticed() {
    let changes: [fn(&mut Record); 9] = [
        |record| record.name = Subject::Spec(Role::Agent).name(),
        |record| record.edition.era += 1,
        |record| record.edition.revision += 1,
        |record| flip(&mut record.key_id),
        |record| record.requires.clear(),
        |record| flip(&mut record.sealed),
        |changed| changed.sealed = record(Subject::Ticket(Role::Agent)).sealed,
        |record| flip(&mut record.signature),
        |record| record.signature.clear(),
    ];
    for (index, change) in changes.into_iter().enumerate() {
        let mut record = record(Subject::Ticket(Role::Agent));
        change(&mut record);
        assert_eq!(record.open(&keys().agent, &["ipv6"]), Err(RecordError::Forged(record.name)), "{index}");
    }
}

#[test]
fn a_signature_holds_for_one_root_and_needs_the_server_key() {
    let (subject, verifier) = (Subject::Ticket(Role::Agent), keys().agent.verifier());
    assert_eq!(record(subject).verify(&root().id(), verifier), Ok(()));
    assert!(record(subject).verify(&foreign_keys().agent.root_id(), verifier).is_err());
    let agent_alone = Keyring { server: keys().agent, agent: keys().agent };
    let forged = Record::seal(&agent_alone, subject, Edition::default(), &[], PLAIN);
    assert_eq!(forged.open(&keys().agent, &[]), Err(RecordError::Forged(subject.name())));
}

#[test]
fn a_reader_that_lacks_a_required_feature_names_it() {
    let opened = record(Subject::Kubeconfig).open(&keys().server, &["other"]);
    assert_eq!(opened, Err(RecordError::Unsupported("ipv6".into())));
}

#[test]
fn sealing_twice_uses_two_nonces() {
    assert_ne!(record(Subject::Kubeconfig).sealed[..32], record(Subject::Kubeconfig).sealed[..32]);
}

#[test]
fn a_statement_opens_only_for_its_key_and_purpose() {
    let node = NodeKey::generate();
    let statement = Statement::seal(&keys().agent, &node, Purpose::Status, PLAIN);
    assert_eq!(statement.node_id(), node.node_id());
    assert_eq!(statement.open(&keys().agent, Purpose::Status).unwrap(), PLAIN);
    assert_eq!(statement.open(&keys().server, Purpose::Status), None);
    assert_eq!(statement.open(&keys().agent, Purpose::Joining), None);
    assert!(!statement.is_signed(&root().id(), Purpose::Joining));
    assert!(!statement.is_signed(&foreign_keys().agent.root_id(), Purpose::Status));
}

#[test]
fn a_change_to_any_field_of_a_statement_is_noticed() {
    fn statement() -> Statement {
        Statement::seal(&keys().agent, &NodeKey::generate(), Purpose::Status, PLAIN)
    }
    let changes: [fn(&mut Statement); 5] = [
        |changed| changed.public_key = statement().public_key,
        |changed| changed.public_key.clear(),
        |changed| changed.role = Role::Server,
        |changed| flip(&mut changed.sealed),
        |changed| flip(&mut changed.signature),
    ];
    for (index, change) in changes.into_iter().enumerate() {
        let mut statement = statement();
        change(&mut statement);
        assert!(!statement.is_signed(&root().id(), Purpose::Status), "{index}");
        assert_eq!(statement.open(&keys().agent, Purpose::Status), None, "{index}");
    }
}
