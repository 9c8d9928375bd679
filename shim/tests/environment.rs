use crate::support::{HOST, World};

fn env(world: &World, before: &str, flags: &str) -> Vec<String> {
    let ran = world.sh(&format!("{before} porta run $MODE {flags} -- env"));
    let is_given = |line: &&str| !["HOME=", "PATH=", "LANG="].iter().any(|name| line.starts_with(name));
    ran.ok().stdout.lines().filter(is_given).map(str::to_owned).collect()
}

#[test]
fn only_the_listed_variables_get_in() {
    let world = World::new();
    let caller = "TOKEN=t OTHER=o LC_TIME=C TZ=UTC TMPDIR=/x";
    assert_eq!(env(&world, caller, ""), ["LC_TIME=C", "TMPDIR=/tmp", "TZ=UTC"]);
    assert_eq!(
        env(&world, "TOKEN=t OTHER=o", "--env-pass TOKEN,UNSET -e 'A=b=c d'"),
        ["A=b=c d", "TMPDIR=/tmp", "TOKEN=t"]
    );
}

#[test]
fn a_flag_beats_an_env_file_which_beats_the_caller() {
    let world = World::new().with(r#"printf '\357\273\277export A="file"\r\n B = file \r\n' > vars"#);
    assert_eq!(env(&world, "A=caller", "--env-pass A -e B=flag --env-file vars"), ["A=file", "B=flag", "TMPDIR=/tmp"]);
    assert_eq!(env(&world, "echo A=piped |", "--env-file /dev/stdin"), ["A=piped", "TMPDIR=/tmp"]);
}

#[test]
fn a_bad_env_file_is_named_without_its_values() {
    let world = World::new().with("printf 'A=hunter2\\nhunter3\\n' > vars");
    for command in ["porta run --env-file vars -- true", "cat vars | porta run --env-file /dev/stdin -- true"] {
        assert!(!world.sh(command).refused("line 2").stderr.contains("hunter"));
    }
}

#[test]
fn secrets_reach_the_command_and_nothing_else() {
    let world = World::new();
    assert_eq!(env(&world, "B=two", "--secret A=one --secret B"), ["A=one", "B=two", "TMPDIR=/tmp"]);
    world.sh("porta run --secret B -- true").refused("the secret B is not set");
    for command in
        ["compile", "compile --format json", "explain", "explain --json", "compile -o plan.bin", "run --timeout x true"]
    {
        let ran = world.sh(&format!("porta {command} --secret A=hunter2"));
        assert!(!format!("{ran:?}").contains("hunter2"), "{ran:#?}");
    }
    assert!(!world.has("plan.bin"));
}

#[test]
fn the_callers_environment_cannot_be_read_from_another_process() {
    let world = World::new();
    let search =
        "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /proc/1/mem /proc/1/fd/3 2>/dev/null | grep -a -c 'hunter[2]'";
    world.sh(&format!("TOKEN=hunter$((2)) sh -c \"{search}\"")).ok();
    world
        .sh(&format!("TOKEN=hunter$((2)) porta run $MODE --secret A=hunter$((2)) -- env -u A sh -c \"{search}\""))
        .prints("0");
}

#[test]
fn no_descriptor_beyond_stdio_is_inherited() {
    let world = World::new().with("echo key > ~/.netrc");
    world.sh("sh -c 'cat <&7' 7< ~/.netrc").prints("key");
    world.sh("porta run $MODE -- sh -c 'ls /proc/$$/fd; true' 7< ~/.netrc").prints("0\n1\n2");
    world.sh("porta run $MODE -- true < ~").refused("a directory is open as stdio");
}

#[test]
fn other_processes_are_out_of_sight_and_reach() {
    let world = World::new();
    let mut other = crate::support::Started::of(&mut world.shell("echo ready; read line"));
    let pid = other.child.id();
    world.sh(&format!("kill -0 {pid} && cat /proc/{pid}/environ")).ok();
    for attempt in [format!("cat /proc/{pid}/environ"), format!("cat /proc/{pid}/cmdline"), format!("kill -0 {pid}")] {
        world.run("", &attempt).exits(1);
    }
    if HOST.namespaces {
        world.run("", "set -- /proc/[0-9]*; echo $#").prints("2");
    }
    other.finish();
}
