//! The only code that touches the machine.

mod atomic;
mod facts;
mod step;

pub use atomic::write_atomically;
pub use facts::*;
pub use step::*;
