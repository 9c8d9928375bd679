//! Only a Linux plan has a seal.

use std::path::Path;

use porta_plan::linux::Instruction;

use crate::Run;

const NO_SEAL: &str = "a guest cannot be sealed on macOS";

pub fn before_loading(_: &Run, _: &Path) -> Result<(), String> {
    Err(NO_SEAL.into())
}

pub fn before_running(_: &[Instruction]) -> Result<(), String> {
    Err(NO_SEAL.into())
}
