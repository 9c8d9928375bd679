use crate::support::World;

/// Calls each with arguments that do nothing, and prints the errno.
fn errnos(world: &World, sandboxed: bool, calls: &[(libc::c_long, &str)]) -> Vec<String> {
    let calls: String = calls.iter().map(|(number, arguments)| format!("({number}, {arguments}),")).collect();
    let code = format!(
        "import ctypes, errno
libc = ctypes.CDLL(None, use_errno=True)
for call in [{calls}]:
    failed = libc.syscall(*map(ctypes.c_long, call + (0,) * 5)) == -1
    print(errno.errorcode[ctypes.get_errno()] if failed else 'ok')"
    );
    let ran = if sandboxed { world.python("", &code) } else { world.bare_python(&code) };
    ran.ok().stdout.lines().map(str::to_owned).collect()
}

#[test]
fn dangerous_calls_fail_before_they_reach_the_kernel() {
    use libc::*;
    let world = World::new();
    let forbidden = [
        (SYS_ptrace, "2, -1"),
        (SYS_process_vm_readv, "-1, 0, 0, 0, 0, 1"),
        (SYS_process_vm_writev, "-1, 0, 0, 0, 0, 1"),
        (SYS_mount, "1, 1, 1"),
        (SYS_umount2, "0, -1"),
        (SYS_open_tree, "-1, 0, 0"),
        (SYS_mount_setattr, "-1, 0, -1"),
        (SYS_fsconfig, "-1"),
        (SYS_setns, "-1"),
        (SYS_clone, "0x20200"),
        (SYS_bpf, "-1, 1, 1 << 20"),
        (SYS_perf_event_open, "0, 0, 0, 0, -1"),
        (SYS_userfaultfd, "-1"),
        (SYS_keyctl, "-1"),
        (SYS_add_key, "0"),
        (SYS_request_key, "0"),
        (SYS_ioctl, "-1, 0x5412"),
        (SYS_ioctl, "-1, 0x5412 | 1 << 32"),
        (SYS_ioctl, "-1, 0x541c"),
        (SYS_socket, "40, 99"),
        (SYS_socket, "17, 99"),
        (SYS_socket, "2, 3, 9999"),
    ];
    assert_eq!(errnos(&world, true, &forbidden), vec!["EPERM"; forbidden.len()]);
    let bare = errnos(&world, false, &forbidden);
    assert!(!bare.contains(&"EPERM".into()), "{bare:?}");

    let absent = [
        (SYS_clone3, "0"),
        (SYS_execveat, "-1, 0, 0, 0, 0x1000"),
        (SYS_io_uring_enter, "-1"),
        (SYS_io_uring_register, "-1"),
    ];
    assert_eq!(errnos(&world, true, &absent), ["ENOSYS"; 4]);
    assert!(!errnos(&world, false, &absent).contains(&"ENOSYS".into()));
}

#[test]
fn their_harmless_neighbours_are_left_alone() {
    use libc::*;
    let calls = [
        (SYS_ioctl, "-1, 0x5413"),
        (SYS_execveat, "-1, 0"),
        (SYS_socket, "16, 3"),
        (SYS_socket, "1, 1"),
        (SYS_memfd_create, "0"),
    ];
    assert_eq!(errnos(&World::new(), true, &calls), ["EBADF", "EFAULT", "ok", "ok", "EFAULT"]);
}

#[test]
fn no_namespace_or_privilege_can_be_gained() {
    let world = World::new();
    world.run("", "grep -c -E 'NoNewPrivs:.1|Seccomp:.2|CapEff:.0{16}' /proc/self/status").prints("3");
    world.run("", "unshare -U true").denied();
}
