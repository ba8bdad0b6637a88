//! A node's life: from a blank machine to a member of its cluster.

pub mod board;
pub mod doctor;
pub mod driver;
mod founding;
mod joining;
pub mod journal;
pub mod lifecycle;
pub mod local;
pub mod machine;
pub mod pool;
pub mod reset;
pub mod run;
pub mod status;

pub use joining::JoinNote;
