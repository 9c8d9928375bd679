//! What macOS keeps in the run's own directory, beside its `TMPDIR`: the files that the proxy gives it.

use std::fs;
use std::path::PathBuf;

use porta_plan::{Effect, Rule};

use crate::Context;
use crate::helper::TrustFile;
use crate::scratch::Scratch;

impl Scratch {
    /// What tells this run's processes and log lines from any other's.
    pub fn mark(&self) -> String {
        self.top.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// With the caller's terminal, which programs open again by its name.
    pub fn grants(&self) -> impl Iterator<Item = Rule> {
        let terminals = crate::sys::stdio().into_iter().flat_map(nix::unistd::ttyname);
        let own = [(self.top.clone(), Effect::ReadOnly), (self.tmp(), Effect::Write)];
        let all = own.into_iter().chain(terminals.map(|path| (path, Effect::Device)));
        all.map(|(path, effect)| Rule { path, effect, source: None })
    }

    pub fn publish(&self, file: &TrustFile) -> Result<PathBuf, String> {
        let path = self.top.join(&file.name);
        fs::write(&path, &file.text).context(|| format!("cannot write {}", path.display())).map(|()| path)
    }
}
