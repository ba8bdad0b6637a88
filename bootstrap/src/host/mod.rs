//! The only code that touches the machine.

mod facts;
mod step;

pub use facts::*;
pub use step::*;
