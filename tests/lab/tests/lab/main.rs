//! The tests that need the lab, and so root. `sudo tests/run` runs them; see docs/testing.md.

mod addons;
mod adopting;
mod datastore;
mod day_two;
mod disks;
mod end_to_end;
mod firewalls;
mod founding;
mod generated;
mod images;
mod installing;
mod k3s;
mod manual;
mod metadata;
mod released;
mod reopening;
mod replicas;
mod restores;
mod secrets;
mod seed_machine;
mod seeing;
mod standalone;
mod static_binaries;
mod the_lab_itself;
mod unlike_hosts;
mod user_data;
