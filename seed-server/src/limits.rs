//! The server's limits. docs/seed.md lists them for users.

use std::time::Duration;

pub const CONFIG_BYTES: u64 = 1024 * 1024;
pub const LONGEST_LEASE_SECONDS: u64 = 3600;

pub const HEAD_BYTES: usize = 32 * 1024;
pub const ACTION_BYTES: usize = 1024 * 1024;
pub const STATUS_BYTES: usize = 64 * 1024;

pub const NODES_PER_CLUSTER: i64 = 20_000;
pub const STATUS_KEPT_MS: i64 = 7 * 24 * 60 * 60 * 1000;

pub const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// Also ends idle connections, so it avoids the round intervals at which nodes call.
pub const HEAD_TIME: Duration = Duration::from_secs(12);
pub const BODY_TIME: Duration = Duration::from_secs(30);
pub const LINGER_TIME: Duration = Duration::from_secs(2);
pub const STOP_TIME: Duration = Duration::from_secs(5);
