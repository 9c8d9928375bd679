//! The command's environment: empty, then what the plan's rules put in it.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{CString, OsString};
use std::path::Path;

use porta_layout::{Resolver, read_text};
use porta_plan::{EnvRule, Handoff, Lookup, Lowering, Plan, Printable, Roots, env_file};

use crate::Context;

/// It is built once, by the first of porta's binaries that needs it.
pub fn of_command(plan: &Plan, handoff: &Handoff, roots: &Roots) -> Result<Vec<CString>, String> {
    if let Some(built) = &handoff.environment {
        return Ok(built.clone());
    }
    let first = if let Lowering::Macos(macos) = &plan.lowering { &*macos.env } else { &[] };
    let mut variables = BTreeMap::<OsString, OsString>::new();
    for rule in first.iter().chain(&plan.policy.env) {
        match rule {
            EnvRule::Pass(name) => variables.extend(env::var_os(name).map(|value| (name.into(), value))),
            EnvRule::PassPrefix(prefix) => {
                variables
                    .extend(env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(prefix.as_bytes())));
            }
            EnvRule::Set { name, value } => drop(variables.insert(name.into(), value.into())),
            EnvRule::Path { name, prefix, place } => {
                variables.insert(name.into(), OsString::from_iter([prefix.into(), roots.bind(place).into_os_string()]));
            }
            EnvRule::File { place, lookup } => {
                let path = roots.bind(place);
                let read =
                    read_file(&path, *lookup).context(|| format!("cannot use the env file {}", Printable(&path)))?;
                variables.extend(read.into_iter().map(|(name, value)| (name.into(), value.into())));
            }
            EnvRule::Secret(name) | EnvRule::LiteralSecret(name) => {
                let literal = || handoff.secrets.get(name).map(OsString::from);
                let value = if matches!(rule, EnvRule::Secret(_)) { env::var_os(name) } else { literal() };
                variables
                    .insert(name.into(), value.ok_or_else(|| format!("the secret {} is not set", Printable(name)))?);
            }
        }
    }
    variables.into_iter().map(|(name, value)| assignment(name, value)).collect()
}

pub fn assignment(name: OsString, value: OsString) -> Result<CString, String> {
    CString::new([name.as_encoded_bytes(), b"=", value.as_encoded_bytes()].concat())
        .map_err(|_| format!("the variable {} holds a NUL", Printable(name)))
}

fn read_file(path: &Path, lookup: Lookup) -> Result<Vec<(String, String)>, String> {
    // Credential files are made of KEY=VALUE lines too.
    if lookup == Lookup::Required && Resolver::default().resolve(path).path != path {
        return Err("it has become a symlink; if that is meant, compile again".into());
    }
    let text = read_text(path, env_file::MAX_BYTES).map_err(|error| error.to_string())?;
    env_file::parse(&text).map_err(|error| error.to_string())
}
