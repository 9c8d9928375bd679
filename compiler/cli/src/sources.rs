//! Gathers a policy file and the flags, and compiles them.

use std::path::{Path, PathBuf};

use clap::ArgMatches;
use porta_policy::source::{self, KEYS, Setting};
use porta_policy::{Compiled, Host, Problems};

use crate::host::{ThisHost, current_directory};

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// To run or ask about here and now: for this host, with every grant in place.
    Now,
    /// The same, with refusals listed.
    Learning,
    /// For any target, and any later time.
    Later,
}

/// `./porta.toml`, or else `./.porta.toml`. One that cannot be read is still found, so that it is an error.
pub fn default_file() -> Option<PathBuf> {
    ["porta.toml", ".porta.toml"].into_iter().map(PathBuf::from).find(|file| file.symlink_metadata().is_ok())
}

pub fn compile(file: Option<&Path>, matches: &ArgMatches, purpose: Purpose) -> Result<Compiled, Problems> {
    let (host, directory) = (ThisHost::new()?, current_directory()?);
    let (mut entries, mut problems, mut project) = (Vec::new(), Problems::default(), directory.clone());
    if let Some(name) = file {
        let path = directory.join(name);
        project = host.locate(path.parent().unwrap_or(&path)).path;
        entries = source::read_project_file(&path, name, &host, &mut problems);
    }
    for key in KEYS {
        let values = key.flag.and_then(|flag| matches.try_get_many::<String>(flag).ok().flatten());
        let implied = (purpose == Purpose::Learning && key.flag == Some("why")).then_some("");
        for value in values.into_iter().flatten().map(String::as_str).chain(implied) {
            source::read_flag(key, value, &directory, &mut entries, &mut problems);
        }
    }
    if purpose != Purpose::Later {
        entries.retain(|entry| !matches!(entry.setting, Setting::Target(_)));
    }
    let request = porta_policy::Request {
        project: &project,
        target: ThisHost::target(),
        grants_must_exist: purpose != Purpose::Later,
    };
    porta_policy::compile(entries, problems, &host, request)
}
