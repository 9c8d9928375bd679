//! A corpus's first inputs.

use std::path::PathBuf;
use std::{env, fs};

/// Writes them to the directory that `EXAMPLES_INTO` names. Without it, a target only replays what it is given.
pub fn begin(examples: impl FnOnce() -> Vec<Vec<u8>>) {
    let Some(corpus) = env::var_os("EXAMPLES_INTO").map(PathBuf::from) else { return };
    for (number, example) in examples().iter().enumerate() {
        fs::write(corpus.join(format!("example-{number}")), example).unwrap();
    }
}
