//! What nodes, operators and the seed agree on: keys, sealed records, wire types and the rules of
//! founding. There is no I/O here.

mod continuity;
mod exchange;
mod keys;
mod record;
mod rules;
mod signed;
mod status;
pub mod text;
mod wire;

pub use continuity::*;
pub use exchange::*;
pub use keys::*;
pub use record::*;
pub use rules::*;
pub use signed::*;
pub use status::*;
pub use wire::*;
