//! `build` fills the lab's cache.

use anyhow::Result;

fn main() -> Result<()> {
    nodeseed_lab::Parts::build().map(drop)
}
