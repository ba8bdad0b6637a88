//! The server's limits. docs/seed.md lists them for users.

use nodeseed_protocol::{Caller, Role};
use std::time::Duration;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

pub const CONFIG_BYTES: u64 = MIB as u64;
pub const LONGEST_LEASE_SECONDS: u64 = 3600;

pub const HEAD_BYTES: usize = 32 * KIB;
/// Up to here a head is read, so that its refusal can be worded.
pub const HEAD_BUFFER_BYTES: usize = 48 * KIB;
/// Both roles' records of the largest spec, with another on trial.
pub const ACTION_BYTES: usize = 24 * MIB;
/// Of a refused body, this much is read and dropped.
pub const LINGER_BYTES: usize = ACTION_BYTES + 4 * MIB;
pub const STATUS_BYTES: usize = 64 * KIB;
/// The bodies that one role of one cluster may have on their way to the store, each counting at least 1 KiB.
pub const fn bodies_kib(caller: Caller) -> usize {
    match caller {
        Caller::Admin | Caller::Server => 32 * KIB,
        Caller::Agent => 8 * KIB,
    }
}
pub const LISTINGS_AT_ONCE: usize = 4;

/// The statuses that one role of one cluster may keep. Together they fit the list that a client takes.
pub const fn quota(role: Role) -> (i64, i64) {
    match role {
        Role::Server => (1_000, 24 * MIB as i64),
        Role::Agent => (20_000, 224 * MIB as i64),
    }
}
pub const STATUS_KEPT_MS: i64 = 7 * 24 * 60 * 60 * 1000;
/// When a quota is full, nodes that have missed five heartbeats give way.
pub const STATUS_SAFE_MS: i64 = 10 * 60 * 1000;

pub const QUESTION_BYTES: usize = 8 * KIB;
/// A node's answer holds a log.
pub const ANSWER_BYTES: usize = MIB;
pub const MOST_REQUESTS: usize = 1_000;
pub const REQUEST_KEPT_MS: i64 = 60 * 1000;
/// Machines that wait, or have been refused: from one address, and in one cluster.
pub const ADMISSIONS_PER_ADDRESS: usize = 128;
pub const MOST_ADMISSIONS: usize = 2_048;
pub const ADMISSION_KEPT_MS: i64 = 10 * 60 * 1000;
/// The keeper learns from these whom the operator has admitted, and there may be no keeper yet.
pub const APPROVAL_KEPT_MS: i64 = 24 * 60 * 60 * 1000;
/// Between two questions of one machine.
pub const ADMISSION_PACE_MS: i64 = 1000;
/// Those on their way to the store.
pub const ADMISSIONS_AT_ONCE: usize = 256;

pub const DEFAULT_BACKUP_QUOTA_MIB: u64 = 20 * KIB as u64;
pub const MOST_BACKUPS: usize = 10_000;
/// What backups leave free for the store, or a tenth of a smaller disk.
pub const FREE_BYTES: u64 = 1 << 30;
pub const BACKUP_STALL: Duration = Duration::from_secs(30);

/// Connections that have shown a key.
pub const DEFAULT_CONNECTIONS: usize = 40_000;
/// Connections that have not, or fewer if they send much: each counts as the memory that it may have taken.
pub const STRANGERS: usize = 5 * KIB;
pub const STRANGER_BYTES: usize = 16 * KIB;
/// Files kept free for the store, the listeners and a reload.
pub const SPARE_FILES: usize = 64;

pub const FAILURES_PER_WINDOW: u32 = 30;
pub const FAILURE_WINDOW: Duration = Duration::from_secs(10);
pub const FAILING_ADDRESSES: usize = 50_000;

pub const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// Also ends idle connections, so it avoids the round intervals at which nodes call.
pub const HEAD_TIME: Duration = Duration::from_secs(12);
pub const BODY_TIME: Duration = Duration::from_secs(30);
pub const WRITE_TIME: Duration = Duration::from_secs(10);
/// For room to read a body, or a turn to list nodes. Under the nodes' own patience.
pub const QUEUE_TIME: Duration = Duration::from_secs(5);
pub const LINGER_TIME: Duration = Duration::from_secs(2);
pub const STOP_TIME: Duration = Duration::from_secs(5);
/// After a stop, waiters are told to come back at this rate.
pub const RETURNS_PER_SECOND: u64 = 1000;
