//! Getting each credential's real value. It stays in this process, and no message holds it.

use std::env;
use std::ffi::OsString;
use std::fs::DirBuilder;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::Path;
use std::process::{Command, Stdio};

use porta_exec::Context;
use porta_plan::{Binding, Credential, CredentialSource, Printable, RawPath, Roots, Word};
use ring::rand::SystemRandom;

const MAX_BYTES: usize = 16 << 10;

pub struct Secret {
    pub name: String,
    pub placeholder: String,
    pub value: String,
    pub bindings: Vec<Binding>,
}

/// Whether the user has gone without an optional credential, as with a subscription in place of a key.
pub fn is_left_out(credential: &Credential, roots: &Roots) -> bool {
    credential.manner.is_optional
        && match &credential.source {
            CredentialSource::Env(name) => env::var_os(name).is_none_or(|value| value.is_empty()),
            CredentialSource::File(place) => roots.bind(place).try_exists().is_ok_and(|exists| !exists),
            CredentialSource::Command(_) | CredentialSource::Keychain { .. } => false,
        }
}

pub fn fetch(name: &str, credential: &Credential, roots: &Roots, writable: &[RawPath]) -> Result<Secret, String> {
    let value =
        read(&credential.source, roots, writable).and_then(|text| match text.trim_start_matches('\u{feff}').trim() {
            "" => Err("it is empty".into()),
            value if value.len() > MAX_BYTES => Err("it is longer than the limit of 16 KiB".into()),
            value if value.contains(char::is_control) => {
                Err("it holds a line break or another control character".into())
            }
            value => Ok(value.to_owned()),
        });
    let value = value.context(|| format!("cannot get the credential {name}"))?;
    let fresh = random_hex()?;
    let kept = credential.manner.is_stable.then(|| kept_or(&fresh, &roots.state.join(format!(".placeholder-{name}"))));
    let placeholder = format!("{}porta-cred-{name}-{}", credential.manner.prefix, kept.flatten().unwrap_or(fresh));
    Ok(Secret { name: name.to_owned(), placeholder, value, bindings: credential.bindings.iter().cloned().collect() })
}

/// Kept as a symlink's target, which two runs that start together cannot see half written.
fn kept_or(fresh: &str, path: &Path) -> Option<String> {
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent()?).ok()?;
    let _ = symlink(fresh, path);
    let kept = path.read_link().ok()?.into_os_string().into_string().ok();
    kept.filter(|kept| kept.len() == fresh.len() && kept.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

pub fn random_hex() -> Result<String, String> {
    let bytes = ring::rand::generate(&SystemRandom::new()).map_err(|_| "cannot get random bytes")?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes.expose())))
}

fn read(source: &CredentialSource, roots: &Roots, writable: &[RawPath]) -> Result<String, String> {
    let bytes = match source {
        CredentialSource::Env(name) => env::var_os(name).ok_or(format!("{name} is not set"))?.into_vec(),
        CredentialSource::File(place) => {
            let path = roots.bind(place);
            return porta_layout::read_text(&path, MAX_BYTES).context(|| Printable(&path));
        }
        CredentialSource::Command(words) => {
            let words = words.iter().map(|word| match word {
                Word::Text(text) => text.into(),
                Word::Path(place) => roots.bind(place).into(),
            });
            output(&words.collect::<Vec<OsString>>(), writable)?
        }
        CredentialSource::Keychain { service, account } => {
            let (start, account_is) = match cfg!(target_os = "macos") {
                true => (&["/usr/bin/security", "find-generic-password", "-w", "-s"][..], "-a"),
                false => (&["secret-tool", "lookup", "service"][..], "account"),
            };
            let words = start.iter().copied().chain([&**service]);
            let words = words.chain(account.iter().flat_map(|account| [account_is, account]));
            output(&words.map(OsString::from).collect::<Vec<_>>(), writable)?
        }
    };
    String::from_utf8(bytes).map_err(|_| "it is not UTF-8".into())
}

/// Runs a program outside the sandbox, so nothing that a sandboxed run can write may decide which program that is.
fn output(words: &[OsString], writable: &[RawPath]) -> Result<Vec<u8>, String> {
    let (program, arguments) = words.split_first().ok_or("the command is empty")?;
    let is_writable = |path: &Path| writable.iter().any(|mount| path.starts_with(&**mount));
    let is_safe = |directory: &Path| {
        directory.is_absolute()
            && !is_writable(directory)
            && directory.canonicalize().is_ok_and(|real| !is_writable(&real))
    };
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::split_paths(&path).filter(|directory| is_safe(directory)).chain(["/usr/bin".into()]);
    let mut command = Command::new(program);
    command.args(arguments).env("PATH", env::join_paths(path).unwrap_or_default()).current_dir("/");
    let shown = Printable(program);
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().context(|| format!("cannot run {shown}"))?;
    let bytes = child.stdout.take().map(|stdout| porta_layout::read_limited(stdout, MAX_BYTES));
    match (bytes.transpose(), child.wait()) {
        (Err(error), _) | (_, Err(error)) => Err(error.to_string()),
        (Ok(bytes), Ok(status)) if status.success() => Ok(bytes.unwrap_or_default()),
        (_, Ok(status)) => Err(format!("{shown} failed with {status}")),
    }
}
