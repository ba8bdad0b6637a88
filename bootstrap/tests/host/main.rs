//! The host and network layers, against fake roots, stand-in programs and servers on loopback.

mod files;
mod install;
mod machine;
mod namespaces;
mod prepare;
mod processes;
mod services;
mod tls;
mod web;
