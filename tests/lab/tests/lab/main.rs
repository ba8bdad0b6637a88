//! The tests that need the lab, and so root. `sudo tests/run` runs them; see docs/testing.md.

mod the_lab_itself;
