//! The many spellings of each operation on files, as one.

use std::ffi::c_int;

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW};

use crate::caller::Caller;
use crate::locate::At;

pub enum Call {
    Open { at: At, flags: c_int, mode: u32 },
    Execute { at: At },
    Make { at: At, what: Made },
    Remove { at: At, flags: c_int },
    Rename { from: At, to: At, flags: u32 },
    Link { from: At, to: At, flags: c_int },
    Change { at: At, flags: c_int, change: Change },
}

pub enum Made {
    Directory { mode: u32 },
    Node { mode: u32 },
    Symlink { target: u64 },
}

/// A `u64` that is no length is an address in the caller.
pub enum Change {
    Length(i64),
    Mode(u32),
    Owner(u32, u32),
    /// Two pairs of seconds and this many nanoseconds; with none, two lone seconds.
    Times {
        address: u64,
        nanoseconds: Option<i64>,
    },
    Attribute {
        name: u64,
        value: Option<(u64, usize, c_int)>,
    },
}

impl Call {
    pub fn of(caller: &Caller) -> Option<Self> {
        let (word, int) = (caller.arguments, |index| caller.int(index));
        let unsigned = |index| int(index).cast_unsigned();
        let at = |index: usize| At { directory: int(index), address: word[index + 1] };
        let path = |index: usize| At { directory: AT_FDCWD, address: word[index] };
        let change = |at, flags, change| Self::Change { at, flags, change };
        let on_descriptor = |what| change(At { directory: int(0), address: 0 }, AT_EMPTY_PATH, what);
        let set = || Change::Attribute { name: word[1], value: Some((word[2], word[3] as usize, int(4))) };
        let unset = || Change::Attribute { name: word[1], value: None };
        let times = |index: usize, nanoseconds| Change::Times { address: word[index], nanoseconds };
        let if_null = |index: usize| if word[index] == 0 { AT_EMPTY_PATH } else { 0 };
        Some(match caller.syscall {
            libc::SYS_openat => Self::Open { at: at(0), flags: int(2), mode: unsigned(3) },
            libc::SYS_execve => Self::Execute { at: path(0) },
            libc::SYS_mkdirat => Self::Make { at: at(0), what: Made::Directory { mode: unsigned(2) } },
            libc::SYS_mknodat => Self::Make { at: at(0), what: Made::Node { mode: unsigned(2) } },
            libc::SYS_symlinkat => Self::Make { at: at(1), what: Made::Symlink { target: word[0] } },
            libc::SYS_unlinkat => Self::Remove { at: at(0), flags: int(2) },
            libc::SYS_renameat => Self::Rename { from: at(0), to: at(2), flags: 0 },
            libc::SYS_renameat2 => Self::Rename { from: at(0), to: at(2), flags: unsigned(4) },
            libc::SYS_linkat => Self::Link { from: at(0), to: at(2), flags: int(4) },
            libc::SYS_truncate => change(path(0), 0, Change::Length(word[1].cast_signed())),
            libc::SYS_fchmod => on_descriptor(Change::Mode(unsigned(1))),
            libc::SYS_fchmodat => change(at(0), 0, Change::Mode(unsigned(2))),
            libc::SYS_fchown => on_descriptor(Change::Owner(unsigned(1), unsigned(2))),
            libc::SYS_fchownat => change(at(0), int(4), Change::Owner(unsigned(2), unsigned(3))),
            libc::SYS_utimensat => change(at(0), int(3) | if_null(1), times(2, Some(1))),
            libc::SYS_setxattr => change(path(0), 0, set()),
            libc::SYS_lsetxattr => change(path(0), AT_SYMLINK_NOFOLLOW, set()),
            libc::SYS_fsetxattr => on_descriptor(set()),
            libc::SYS_removexattr => change(path(0), 0, unset()),
            libc::SYS_lremovexattr => change(path(0), AT_SYMLINK_NOFOLLOW, unset()),
            libc::SYS_fremovexattr => on_descriptor(unset()),
            #[cfg(target_arch = "x86_64")]
            older => match older {
                libc::SYS_open => Self::Open { at: path(0), flags: int(1), mode: unsigned(2) },
                libc::SYS_creat => {
                    Self::Open { at: path(0), flags: libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC, mode: unsigned(1) }
                }
                libc::SYS_mkdir => Self::Make { at: path(0), what: Made::Directory { mode: unsigned(1) } },
                libc::SYS_mknod => Self::Make { at: path(0), what: Made::Node { mode: unsigned(1) } },
                libc::SYS_symlink => Self::Make { at: path(1), what: Made::Symlink { target: word[0] } },
                libc::SYS_unlink => Self::Remove { at: path(0), flags: 0 },
                libc::SYS_rmdir => Self::Remove { at: path(0), flags: libc::AT_REMOVEDIR },
                libc::SYS_rename => Self::Rename { from: path(0), to: path(1), flags: 0 },
                libc::SYS_link => Self::Link { from: path(0), to: path(1), flags: 0 },
                libc::SYS_chmod => change(path(0), 0, Change::Mode(unsigned(1))),
                libc::SYS_chown => change(path(0), 0, Change::Owner(unsigned(1), unsigned(2))),
                libc::SYS_lchown => change(path(0), AT_SYMLINK_NOFOLLOW, Change::Owner(unsigned(1), unsigned(2))),
                libc::SYS_utime => change(path(0), 0, times(1, None)),
                libc::SYS_utimes => change(path(0), 0, times(1, Some(1000))),
                libc::SYS_futimesat => change(at(0), if_null(1), times(2, Some(1000))),
                _ => return None,
            },
            #[cfg(not(target_arch = "x86_64"))]
            _ => return None,
        })
    }
}
