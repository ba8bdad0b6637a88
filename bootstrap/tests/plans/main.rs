//! What a node would do: golden files for each topology, and the contract that both distributions keep.

mod addons;
mod cluster_secrets;
mod contract;
mod golden;
mod records;
mod seeing;
