//! A machine as an image: filled before its first boot, or made blank again.

pub mod bake;
pub mod reset;
