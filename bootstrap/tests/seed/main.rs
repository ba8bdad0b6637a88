//! A node's side of the seed: the real client and lifecycle, against doubles that fail and lie.

mod failover;
mod hostile;
mod opening;
mod victim;
