//! Packages, baked images and clones.
