//! Pulls container images from registries.

mod image_name;
mod pull;
mod repository;

pub(crate) use image_name::ImageName;
pub use pull::pull;
