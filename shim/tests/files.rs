use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};

use crate::support::{HOST, OBEY, World};

#[test]
fn writes_reach_only_the_mounts_and_tmp() {
    let world = World::new();
    world.run("-v .", "echo a > file && rm $(mktemp)").ok();
    world.run("", "echo b > file").denied();
    world.run("-v .", "echo b > ../outside/file").denied();
    world.run("-v . -v ../outside", "echo b > ../outside/file").ok();
    assert_eq!(world.read("file"), "a\n");
}

#[test]
fn a_file_outside_cannot_be_emptied_linked_or_moved() {
    let world = World::new().with("echo kept > ../outside/file; echo x > file");
    for attempt in ["os.truncate(p, 0)", "os.open(p, os.O_RDONLY | os.O_TRUNC)", "os.link(p, 'l')", "os.rename(p, 'm')"]
    {
        world.python("-v .", &format!("import os; p = '../outside/file'; {attempt}")).denied();
    }
    world.run("-v .", ": > file && mkdir d && ln file l && mv file m").ok();
    assert_eq!(world.read("../outside/file"), "kept\n");
}

#[test]
fn modes_and_times_change_only_inside_the_mounts() {
    let world = World::new().with("touch file ../outside/file");
    for change in ["chmod 777", "touch -c -d 2001-01-01"] {
        world.run("-v .", &format!("{change} file")).ok();
        world.run("-v .", &format!("{change} ../outside/file")).denied();
    }
}

#[test]
fn the_most_specific_mount_wins() {
    let world = World::new().with("mkdir -p a/data/out");
    let flags = "-v a/data/out -v a/data:ro -v .";
    world.run(flags, "touch a/x a/data/out/x && ls a/data").ok();
    world.run(flags, "touch a/data/x").denied();
    world.run(flags, "mv a b").denied();
}

#[test]
fn a_read_only_mount_inside_tmp_is_read_only() {
    let world = World::new();
    let directory = world.sh("mktemp -d").stdout.trim().to_owned();
    let (read_only, writable) = (format!("-v {directory}:ro"), format!("touch {directory}/x"));
    let ran = world.run(&read_only, &writable);
    world.run("", &format!("{writable} && rm -r {directory}")).ok();
    ran.denied();
}

#[test]
fn closed_paths_answer_with_a_permission_error() {
    let world = World::new().with("mkdir ~/.ssh; echo key > ~/.ssh/id; echo token > ~/.netrc; echo open > ~/notes");
    world.run("", "cat ~/notes").ok().prints("open");
    for attempt in ["cat ~/.ssh/id", "cat ~/.netrc", "ls ~/.ssh", "cat /proc/self/root$HOME/.netrc"] {
        world.run("", attempt).denied().says("Permission denied").prints("");
    }
    world.run("--preset none", "cat ~/.ssh/id ~/.netrc").ok().prints("key\ntoken");
}

#[test]
fn a_closed_path_beats_a_writable_mount() {
    let world = World::new().with("mkdir -p conf/keys; echo key > conf/keys/id; echo x > .env");
    let flags = "-v . --deny-read conf/keys --deny-read .env";
    for attempt in
        ["touch conf/keys/new", "echo y > .env", "chmod 700 conf/keys", "mv conf moved", "rm .env", "ln .env l"]
    {
        world.run(flags, attempt).denied();
    }
    world.python(flags, "import os; open('conf/a', 'w'); os.rename('conf/a', 'a')").ok();
    world.sh("porta run -v conf/keys --deny-read conf -- true").refused("which is closed");
}

#[test]
fn making_a_directory_unsearchable_does_not_open_what_it_holds() {
    let world = World::new().with("mkdir conf; echo key > conf/id; chmod 0 conf");
    let ran = world.run("-v . --deny-read conf/id", "chmod 700 conf; cat conf/id");
    if HOST.namespaces {
        ran.denied().prints("")
    } else {
        ran.refused("cannot look for")
    };
    world.run("-v .", "chmod 700 conf; cat conf/id").ok();
}

#[test]
fn allow_read_lifts_only_what_it_names() {
    let world = World::new().with("mkdir ~/.ssh; cd ~/.ssh; echo key > id; echo hosts > known_hosts");
    let flags = "--allow-read ~/.ssh/known_hosts";
    world.run(flags, "cat ~/.ssh/known_hosts").ok().prints("hosts");
    world.run(flags, "cat ~/.ssh/id").denied();
    world.run("--allow-read ~/.ssh", "cat ~/.ssh/id").ok().prints("key");
    world.run(&format!("-v ~ {flags}"), "echo x >> ~/.ssh/known_hosts").denied();
    world.run("--allow-read ~/.ssh -v ~/.ssh", "echo x >> ~/.ssh/known_hosts").ok();
}

#[test]
fn allow_read_works_through_a_symlink_in_a_closed_directory() {
    let world = World::new().with("mkdir ~/.ssh; echo conf > ../outside/conf; ln -s $ROOT/outside/conf ~/.ssh/config");
    world.run("--allow-read ~/.ssh/config", "cat ~/.ssh/config").ok().prints("conf");
}

#[test]
fn a_closed_symlink_closes_its_target_even_when_home_is_a_symlink() {
    let world = World::new().with(
        "mkdir ../outside/aws; echo key > ../outside/aws/id; echo open > ../outside/notes
         ln -s ../outside/aws ~/.aws; ln -s nowhere ~/.netrc; ln -s .kube ~/.kube; ln -s home ../linked",
    );
    let cat = |path| world.sh(&format!("HOME=$ROOT/linked porta run $MODE -- cat {path}"));
    cat("../outside/notes").ok();
    cat("../linked/.aws/id").denied();
    cat("../outside/aws/id").denied();
}

#[test]
fn protected_names_cannot_be_written_removed_or_moved_away() {
    let world = World::new().with("mkdir -p .claude .vscode; echo a > .envrc; echo a > .claude/settings.json");
    for attempt in
        ["echo b > .envrc", "rm .envrc", "touch x; mv x .envrc", "touch .vscode/x", "mv .claude y", "ln .envrc l"]
    {
        world.run("-v .", attempt).denied();
    }
    world.run("-v .", "cat .envrc && touch .claude/notes && mkdir -p node_modules/x/.vscode").ok();
    world.run("-v . --unprotect .envrc", "echo b > .envrc").ok();
    world.run("-v . --protect .claude/notes", "echo b > .claude/notes").denied();
    world.run("-v . --protect $ROOT", "touch file").denied();
}

#[test]
fn a_protected_symlink_protects_both_link_and_target() {
    let world = World::new().with("mkdir conf; echo a > conf/env; ln -s conf/env .envrc; ln -s conf/absent .mcp.json");
    for attempt in ["echo b > conf/env", "rm .envrc", "ln -sfn other .envrc", "mv conf moved", "rm .mcp.json"] {
        world.run("-v .", attempt).denied();
    }
    let through_dangling = world.run("-v .", "touch conf/other && echo made && echo b > .mcp.json");
    if HOST.brokered { through_dangling.denied() } else { through_dangling.ok().says("held") }.prints("made");
    assert!(world.has(".mcp.json") && !world.has("conf/absent"));
}

#[test]
fn a_mount_inside_tmp_cannot_be_moved_away() {
    let world = World::new();
    let ran = world.sh(r#"t=$(mktemp -d); mkdir $t/p $t/q; porta run -v $t/p -- sh -c "mv $t/q $t/r && echo ok; mv $t/p $t/s || mv $t $t.x"
        status=$?; rm -r $t; exit $status"#);
    ran.denied().prints("ok");
}

#[test]
fn what_steers_the_next_run_is_protected() {
    let world = World::new().with(
        "mkdir tools; cp ../bin/* tools; echo A=1 > vars; printf '[read]\\ndeny = []' > base.toml
         printf '[sandbox]\\npreset = \"base.toml\"\\nenv-file = \"vars\"' > policy.toml; porta compile policy.toml --trust -o plan.bin",
    );
    let append = |file| {
        world.sh(&format!("tools/porta-exec --report report.json plan.bin -- sh -c 'echo > new; mv new {file}'"))
    };
    for file in ["plan.bin", "policy.toml", "base.toml", "vars", "report.json", "tools/porta", "tools/porta-exec"] {
        append(file).denied();
    }
    append("tools/other").ok();
}

#[test]
fn strict_reads_only_mounts_and_system_files() {
    let world = World::new().with("echo in > file; echo out > ../outside/file; echo home > ~/notes");
    let strict = "--read-policy strict -v .";
    world.run(strict, "cat file && grep -q root /etc/passwd && ls /usr/bin > /dev/null").ok().prints("in");
    for attempt in ["cat ../outside/file", "cat ~/notes", "ls /etc", "ls ~"] {
        world.run(strict, attempt).denied();
    }
    world.run(&format!("{strict} -v ../outside:ro --allow-read ~/notes"), "cat ../outside/file ~/notes").ok();
}

#[test]
fn home_closed_reads_toolchains_and_mounts_and_nothing_else_of_home() {
    let world = World::new().with(
        "cd; mkdir -p own sibling .cargo/bin; echo x | tee own/.env sibling/.env .bashrc .cargo/credentials.toml $ROOT/outside/f
         cp /bin/true .cargo/bin/tool; cp /bin/true sibling/tool",
    );
    let flags = "--read-policy home-closed -v ~/own";
    world
        .run(flags, "cat .env ~/.bashrc ~/../outside/f /etc/passwd && ~/.cargo/bin/tool && git init -q && touch new")
        .ok();
    for attempt in ["cat ~/sibling/.env", "ls ~", "ls ~/sibling", "ln -s ../sibling/.env $$; cat $$"] {
        world.run("-v ~/own", attempt).ok();
        world.run(flags, attempt).denied();
    }
    world.run(flags, "cat ~/.cargo/credentials.toml").denied();
    world.run(&format!("{flags} --allow-read ~/sibling"), "cat ~/sibling/.env").ok();
    world.sh(&format!("porta run $MODE {flags} -- ~/sibling/tool")).exits(126).says("home-closed may read; add -v");
    let mut run = world.start(flags, OBEY);
    world.sh("echo x > ~/later").ok();
    assert_eq!([run.ask("cat ~/later"), run.ask("cat ~/.bashrc")], ["no", "yes"]);
}

#[test]
fn strict_names_the_grant_that_is_missing() {
    let world = World::new().with(
        "mkdir -p ../outside/kit/bin; cp /bin/sh ../outside/kit/bin/kitsh; echo true > ../outside/job
         echo \"#!$ROOT/outside/kit/bin/kitsh\" > direct; echo '#!/usr/bin/env kitsh' > by-env; chmod +x direct by-env",
    );
    let run = |flags, command| {
        world.sh(&format!(
            "PATH=$ROOT/outside/kit/bin:$PATH porta run $MODE --read-policy strict -v . {flags} -- {command}"
        ))
    };
    let grant = format!("-v {}/outside/kit:ro", world.root.display());
    for command in ["kitsh -c true", "./direct", "./by-env"] {
        run("", command).exits(126).says(&grant);
        run(&grant, command).ok();
    }
    run("", "sh ../outside/job").says("outside/job:ro");
}

#[test]
fn odd_names_are_only_names() {
    let world = World::new();
    for name in ["a b", "it's \"x\"", "p[1]*", "line\nbreak", "données:ro:x", "$x,y"] {
        let script = r#"mkdir "$0" && echo key > "$0.key" && porta compile $MODE -v "./$0" --deny-read "./$0.key" -o ../plan.bin &&
            porta-exec ../plan.bin -- touch "$0/made" && porta-exec ../plan.bin -- cat "$0.key""#;
        crate::support::Ran::of(world.shell(script).arg(name)).denied().prints("");
        assert!(world.has(&format!("{name}/made")), "{name:?}");
    }
    world.sh("mkdir p1; porta run $MODE -v 'p[1]*' -- touch ../p1/x").denied();
    world.sh(r#"d=$(printf 'caf\351'); mkdir $d; cd $d; porta run $MODE -v . -- touch made; ls"#).prints("made");
}

#[test]
fn only_ordinary_devices_are_there_unless_named() {
    let world = World::new();
    world.run("", "echo > /dev/null && head -c1 /dev/zero /dev/urandom /dev/random > /dev/null").ok();
    world.run("--deny-read /dev/zero", "head -c1 /dev/zero").denied();
    need!(HOST.is_root, "root, to make a device");
    in_own_network!();
    let mut root = std::process::Command::new("sh");
    let script = "mount -t tmpfs none /dev && mknod -m 666 /dev/null c 1 3 && mknod -m 666 /dev/extra c 1 5 && ln -s extra /dev/alias";
    assert!(root.args(["-c", script]).status().unwrap().success());
    let read = |flags| world.run(flags, "head -c1 /dev/alias > /dev/null").status.success();
    assert_eq!([read(""), read("--allow-device /dev/alias")], [false, true]);
}

#[test]
fn shared_memory_and_a_private_tmp_are_the_runs_own() {
    let world = World::new();
    let name = world.root.file_name().unwrap().to_str().unwrap();
    let own = world.run("--private-tmp", &format!("cd $TMPDIR && ls -A && touch /dev/shm/{name} {name} && pwd"));
    assert!(!world.has(&format!("/dev/shm/{name}")) && !world.has(&format!("{}/{name}", own.ok().stdout.trim())));
    let inside =
        format!("mkdir /tmp/{name}; cd /tmp/{name}; porta run --private-tmp -v . -- touch made; ls; rm -r /tmp/{name}");
    world.sh(&inside).prints("made");
}

#[test]
fn a_private_tmp_keeps_the_hosts_out_of_reach_and_runs_programs() {
    let world = World::new();
    let theirs = format!("/tmp/{}", world.root.file_name().unwrap().display());
    world.sh(&format!("echo host > {theirs}")).ok();
    let script = format!(
        "cat {theirs}; echo run >> {theirs}; t=$(mktemp) && cp /bin/true $t && chmod +x $t && $t && rm $t && echo ran"
    );
    let (private, shared) = (world.run("--private-tmp", &script), world.run("--preset agent -v /tmp", &script));
    world.sh(&format!("cat {theirs}; rm {theirs}")).prints("host\nrun");
    private.prints("ran");
    shared.prints("host\nran");
}

#[test]
fn the_tree_is_not_walked() {
    let world = World::new().with("git init -q; mkdir -p a/b/c; ln -s ../.. a/b/loop; ln -s . loop");
    let opened = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).unwrap();
    opened.add_watch(&world.project.join("a"), AddWatchFlags::IN_OPEN).unwrap();
    world.run("-v .", "sleep 0.1").ok();
    assert!(opened.read_events().is_err());
    world.run("-v .", "ls a/b").ok();
    assert!(opened.read_events().is_ok());
}

#[test]
fn root_gets_no_capabilities_and_is_told_what_it_cannot_write() {
    need!(HOST.is_root, "root");
    let (world, others) = (World::of(None), World::new());
    world
        .run("-v .", "touch made && grep -E 'Cap(Eff|Prm|Bnd)' /proc/self/status | cut -f2 | uniq")
        .ok()
        .prints(&"0".repeat(16));
    world.run("", "cat /etc/shadow").denied();
    world.run("--allow-read /etc/shadow", "cat /etc/shadow > /dev/null").ok();
    world.run("", "cat /proc/sys/kernel/hostname > /proc/sys/kernel/hostname").denied();
    others.sh("chmod 755 ..").ok();
    world.run(&format!("-v {}", others.project.display()), "touch made").denied().says("belongs to another user");
}
