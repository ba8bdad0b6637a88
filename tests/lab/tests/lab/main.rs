//! The tests that need the lab, and so root. `sudo tests/run` runs them; see docs/testing.md.

mod datastore;
mod end_to_end;
mod founding;
mod installing;
mod k3s;
mod secrets;
mod seed_machine;
mod standalone;
mod static_binaries;
mod the_lab_itself;
