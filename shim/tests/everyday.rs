//! What ordinary programs lean on, in every network mode.

use crate::support::World;

fn network_modes() -> Vec<&'static str> {
    vec!["-v .", "-v . --no-net", "-v . --allow-net '*:443'"]
}

#[test]
fn shells_keep_their_plumbing() {
    let world = World::new();
    let script = r#"cat <<END > $(mktemp -p .) && bash -c 'cat <(echo a)' && echo b >> /dev/stdout && echo c | cat /dev/stdin >> /dev/stdout
here
END"#;
    for flags in network_modes().into_iter().chain(["-v . --read-policy strict"]) {
        let mut command =
            world.shell(&format!(r#"porta run $MODE {flags} -- sh -c "$0" > ../outside/log; cat ../outside/log"#));
        let ran = crate::support::Ran::of(command.arg(script));
        ran.prints("a\nb\nc");
    }
}

#[test]
fn stdin_can_be_opened_again_only_as_it_is_open() {
    let world = World::new().with("echo kept > ../outside/input");
    world.sh("porta run $MODE --read-policy strict -- cat /dev/stdin < ../outside/input").ok().prints("kept");
    world.sh("porta run $MODE -- sh -c 'echo x > /dev/stdin' < ../outside/input").denied();
}

#[test]
fn python_can_use_subprocesses_pools_and_managers() {
    let world = World::new();
    let code = "
import asyncio, multiprocessing, os, threading
async def child():
    process = await asyncio.create_subprocess_exec('echo', 'a', stdout=asyncio.subprocess.PIPE)
    return (await process.communicate())[0].decode().strip()
thread = threading.Thread(target=print, args=[asyncio.run(child())]); thread.start(); thread.join()
with multiprocessing.Pool(2) as pool, multiprocessing.Manager() as manager:
    print(pool.map(abs, [-1]), manager.dict(b=2)['b'], flush=True)
os.execve(os.open('/bin/echo', os.O_RDONLY), ['echo', 'by descriptor'], {})";
    for flags in network_modes() {
        world.python(flags, code).ok().prints("a\n[1] 2\nby descriptor");
    }
}

#[test]
fn new_terminals_can_be_made() {
    let world = World::new();
    for flags in network_modes() {
        assert!(world.run(flags, "script -qec tty /dev/null").ok().stdout.starts_with("/dev/pts/"));
    }
}

#[test]
fn a_commit_works_with_the_network_closed() {
    for world in [World::new(), World::of(None)] {
        let world = world.with("git init -q; echo a > file");
        world.run("-v . --no-net", "git add -A && git commit -qm work").ok();
        world.sh("git log --format=%s").prints("work");
    }
}

#[test]
fn a_file_on_stdin_gives_no_way_round_the_mounts_and_keeps_its_position() {
    let world = World::new().with("echo a | tee .envrc file > ~/.netrc; seq 3 > ../outside/input");
    world.sh("{ read one; porta run $MODE -- sh -c 'read two'; cat; } < ../outside/input").prints("3");
    world.sh("porta run $MODE -- cat /dev/stdin < ~/.netrc").ok().prints("a");
    for change in ["sh -c 'echo b >> /dev/stdin'", "chmod 600 /dev/stdin"] {
        world.sh(&format!("porta run -v . -- {change} < file")).ok();
        for input in [".envrc", "../outside/input", "~/.netrc"] {
            world.sh(&format!("porta run -v . -- {change} < {input}")).denied();
        }
    }
}

#[test]
fn another_porta_inside_says_why_it_cannot_run() {
    World::new().run("-v .", "porta run -v . -- true").refused(if crate::support::HOST.brokered {
        "Landlock"
    } else {
        "the broker cannot stand in"
    });
}
