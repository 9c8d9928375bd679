//! The gitlinks in a git index, as gitformat-index(5) lays it out. `git status` runs git inside each of them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::Resolver;

const MAX_BYTES: usize = 1 << 30;
const STAT_BYTES: usize = 40;
const GITLINK: u32 = 0o16;

pub fn gitlinks(git_directory: &Path, resolver: &mut Resolver) -> Vec<PathBuf> {
    let mut links = Vec::new();
    collect(&git_directory.join("index"), resolver, |is_link| is_link, &mut links);
    // A split index keeps entries in a second file, and can give one of them a new mode without naming it.
    let unnamed = links.iter().any(|link| link.as_os_str().is_empty());
    for entry in resolver.entries(git_directory).unwrap_or_default() {
        if entry.path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"sharedindex.")) {
            collect(&entry.path, resolver, |is_link| is_link || unnamed, &mut links);
        }
    }
    links
}

fn collect(index: &Path, resolver: &mut Resolver, wanted: impl Fn(bool) -> bool, links: &mut Vec<PathBuf>) {
    let Ok(Some(bytes)) = resolver.read(index, MAX_BYTES) else { return };
    // The file does not say which hash it uses, and reading it with the wrong one only yields paths that lead nowhere.
    for hash_bytes in [20, 32] {
        each_entry(&bytes, hash_bytes, |is_link, name| {
            if wanted(is_link) {
                links.push(OsStr::from_bytes(name).into());
            }
        });
    }
}

pub fn each_entry(index: &[u8], hash_bytes: usize, mut visit: impl FnMut(bool, &[u8])) -> Option<()> {
    let word = |at: usize| Some(u32::from_be_bytes(*index.get(at..)?.first_chunk()?));
    let (version, count) = (word(4)?, word(8)?);
    let (mut start, mut name) = (12, Vec::new());
    for _ in 0..count {
        let flags = word(start + STAT_BYTES + hash_bytes)? >> 16;
        let mut at = start + STAT_BYTES + hash_bytes + if flags & 0x4000 == 0 { 2 } else { 4 };
        // Version 4 says how much of the last name to drop, and then the rest.
        let dropped = if version == 4 { varint(index, &mut at)? } else { name.len() };
        name.truncate(name.len().saturating_sub(dropped));
        let length = match (flags & 0xfff) as usize {
            0xfff => index.get(at..)?.iter().position(|&byte| byte == 0)?,
            whole => whole.checked_sub(name.len())?,
        };
        name.extend(index.get(at..at + length)?);
        visit(word(start + 24)? >> 12 & 0xf == GITLINK, name.split(|&byte| byte == 0).next()?);
        start = if version == 4 { at + length + 1 } else { start + (at + length - start + 8) / 8 * 8 };
    }
    Some(())
}

fn varint(bytes: &[u8], at: &mut usize) -> Option<usize> {
    let mut value = 0usize;
    loop {
        let byte = *bytes.get(*at)?;
        *at += 1;
        value = value.checked_mul(128)?.checked_add(usize::from(byte & 0x7f))?;
        if byte < 0x80 {
            return Some(value);
        }
        value = value.checked_add(1)?;
    }
}
