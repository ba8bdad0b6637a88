//! The host and network layers, against fake roots, stand-in programs and servers on loopback.

mod artifacts;
mod backups;
mod datastores;
mod files;
mod guard;
mod identity;
mod install;
mod logs;
mod machine;
mod namespaces;
mod prepare;
mod processes;
mod pull;
mod services;
mod tls;
mod web;
