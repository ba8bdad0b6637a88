//! Carries out the lifecycle's actions, journalling each intent before it acts.

mod founding;
mod joining;
pub mod machine;
mod member;
mod restoring;
mod run;
pub mod state;

pub use run::run;
