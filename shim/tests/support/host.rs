//! What the machine under the tests has, and ways to give a process less.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::LazyLock;
use std::{env, io, thread};

use porta_exec::linux::probe;
use porta_plan::linux::Instruction;

pub struct Host {
    pub abi: u8,
    pub namespaces: bool,
    /// The host has namespaces, and the tests refuse them as Docker does.
    pub pretends: bool,
    /// The broker does the writing, so protected names are refused rather than held.
    pub brokered: bool,
    pub is_root: bool,
}

/// PORTA_TEST_NAMESPACES=no runs the tests as on a host that refuses them.
/// PORTA_TEST_BROKER=1 runs them with `--protect-mode broker`. PORTA_TEST_ABI asserts the kernel's ABI.
pub static HOST: LazyLock<Host> = LazyLock::new(|| {
    let abi = probe::landlock_abi().unwrap();
    if let Ok(expected) = env::var("PORTA_TEST_ABI") {
        assert_eq!(abi.to_string(), expected, "this is not the kernel that was asked for");
    }
    let works = || Command::new("unshare").args(["-Urmpf", "--mount-proc", "true"]).output().unwrap().status.success();
    let namespaces = match env::var("PORTA_TEST_NAMESPACES").as_deref() {
        Ok("no") => false,
        Ok(_) => true,
        Err(_) => works() || lacks("user namespaces"),
    };
    Host {
        abi,
        namespaces,
        pretends: !namespaces && works(),
        brokered: !namespaces || env::var_os("PORTA_TEST_BROKER").is_some(),
        is_root: nix::unistd::geteuid().is_root(),
    }
});

/// Says that something is missing, which fails under CI. Always false.
pub fn lacks(what: &str) -> bool {
    let test = thread::current().name().unwrap_or_default().to_owned();
    assert!(env::var("CI").as_deref() != Ok("true"), "{test} needs {what}");
    // Past the test runner's capture, so that a skip is seen.
    io::stderr().write_all(format!("skipped: {test} needs {what}\n").as_bytes()).unwrap();
    false
}

pub fn has_program(name: &str) -> bool {
    Command::new("sh").args(["-c", "command -v $0", name]).output().unwrap().status.success()
}

/// As Docker does.
pub fn refuse_namespaces(command: &mut Command) {
    refuse(command, &[libc::SYS_clone, libc::SYS_unshare, libc::SYS_pidfd_getfd], libc::EPERM);
}

/// Makes `command` and its descendants get `errno` from each call. `clone` is refused only for a new user namespace.
pub fn refuse(command: &mut Command, calls: &[libc::c_long], errno: i32) {
    let step = |code, jt, jf, k| Instruction { code, jt, jf, k };
    let (fail, allow) =
        (step(0x06, 0, 0, libc::SECCOMP_RET_ERRNO | errno as u32), step(0x06, 0, 0, libc::SECCOMP_RET_ALLOW));
    let mut program = vec![step(0x20, 0, 0, 0)];
    for &call in calls {
        if call == libc::SYS_clone {
            let has_flag = step(0x45, 0, 1, libc::CLONE_NEWUSER as u32);
            program.extend([step(0x15, 0, 4, call as u32), step(0x20, 0, 0, 16), has_flag, fail, allow]);
        } else {
            program.extend([step(0x15, 0, 1, call as u32), fail]);
        }
    }
    program.push(allow);
    let install = move || {
        let filter = libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut().cast() };
        // SAFETY: `Instruction` is laid out as `sock_filter`, and the program outlives the call.
        let failed = unsafe {
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0
                || libc::prctl(libc::PR_SET_SECCOMP, 2, &filter) != 0
        };
        if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
    };
    // SAFETY: the closure makes two system calls and allocates nothing.
    unsafe { command.pre_exec(install) };
}

/// Runs the calling test again, in network and mount namespaces of its own. True there, and false in the original.
pub fn enter_own_network() -> bool {
    if env::var_os("PORTA_TEST_OWN_NETWORK").is_some() {
        return true;
    }
    if !HOST.is_root && !HOST.namespaces {
        return lacks("a network namespace");
    }
    let as_user = if HOST.is_root { &[][..] } else { &["--user", "--map-current-user", "--keep-caps"] };
    let output = Command::new("unshare")
        .args(as_user)
        .args(["--net", "--mount", "sh", "-c", r#"PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@""#, "sh"])
        .arg(env::current_exe().unwrap())
        .args([thread::current().name().unwrap(), "--exact", "--include-ignored"])
        .env("PORTA_TEST_OWN_NETWORK", "1")
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(text.contains("ok. 1 passed"), "{text}{}", String::from_utf8_lossy(&output.stderr));
    false
}
