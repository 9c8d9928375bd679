//! How a WASM guest with no directory and no network gives up all but stdio.

use std::path::Path;

use nix::sys::prctl;
use porta_layout::Layout;
use porta_plan::linux::{Instruction, PathGrant, rights};
use porta_plan::{Lookup, Place};

use super::{confine_helper, probe, sys};
use crate::{Context, Run};

/// For a process that is in no sandbox, has one thread, and owns no descriptor. Compiled code is no more trusted than
/// the module that it was made from, so this comes before it is read.
pub fn before_loading(run: &Run, code: &Path) -> Result<(), String> {
    probe::require_landlock(run.linux().landlock_abi)?;
    // The guest reaches no path, but a plan that has gone stale is refused on every way to run it.
    Layout::new(&run.plan, &run.launch)?;
    let mut confinement = run.linux().seal.as_ref().ok_or("the plan has no seal")?.loading.clone();
    // The kernel would write a core file with the caller's rights.
    prctl::set_dumpable(false).context(|| "cannot turn core files off")?;
    sys::close_beyond_stdio().context(|| "cannot close inherited descriptors")?;
    confinement.landlock.paths.push(PathGrant {
        place: Place::absolute(code),
        lookup: Lookup::Follow,
        rights: rights::READ_FILE,
        around_closed: false,
        unless_guarded: false,
    });
    confine_helper(&confinement)
}

/// On every thread, since they share their memory with the guest.
pub fn before_running(program: &[Instruction]) -> Result<(), String> {
    sys::install_filter_on_all_threads(program).context(|| "cannot seal the guest")
}
