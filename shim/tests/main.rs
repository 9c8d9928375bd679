//! The binaries against the real kernel. Each refusal stands beside the nearest thing that is allowed.
#![cfg(target_os = "linux")]

#[macro_use]
mod support;

mod agreement;
mod broker;
mod ceilings;
mod docs;
mod environment;
mod everyday;
mod files;
mod formats;
mod git;
mod held;
mod hosts;
mod init;
mod inspection;
mod installed;
mod memory;
mod network;
mod outside_changes;
mod plans;
mod policy_files;
mod presets;
mod proxy;
mod review;
mod setup;
mod sockets;
mod state;
mod summary;
mod syscalls;
mod terminal;
mod toolchains;
mod wasm;
mod why;
mod wrapper;
