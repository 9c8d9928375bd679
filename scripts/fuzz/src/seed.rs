//! A corpus's first inputs.

use std::path::PathBuf;
use std::{env, fs};

/// Writes them to the directory that `SEED_INTO` names. Without it, a target only replays what it is given.
pub fn write(seeds: impl FnOnce() -> Vec<Vec<u8>>) {
    let Some(corpus) = env::var_os("SEED_INTO").map(PathBuf::from) else { return };
    for (number, seed) in seeds().iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
    }
}
