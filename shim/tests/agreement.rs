//! `porta can` and the kernel, on generated policies.

use crate::support::World;

const DIRECTORIES: [&str; 9] = ["a", "a/a", "a/a/a", "a/a/b", "a/b", "a/b/a", "b", "b/a", "b/a/a"];

fn policy(random: &mut fastrand::Rng) -> String {
    let mut flags = vec![random.choice(["--read-policy open", "--read-policy strict"]).unwrap().to_owned()];
    flags.extend(random.bool().then(|| "-v .".into()));
    for _ in 0..random.usize(2..7) {
        let directory = random.choice(DIRECTORIES).unwrap();
        let path = format!("{directory}{}", random.choice(["", "", "", "/f"]).unwrap());
        flags.push(match random.u8(0..11) {
            0..3 => format!("-v {path}"),
            3..5 => format!("-v {path}:ro"),
            5..7 => format!("--deny-read {path}"),
            7..9 => format!("--allow-read {path}"),
            9 => format!("--protect $PWD/{path}"),
            _ => format!("--protect {}", random.choice(["a", "b", "f", "a/f", "link"]).unwrap()),
        });
    }
    flags.join(" ")
}

#[test]
fn can_and_the_kernel_agree_on_every_path() {
    let all = DIRECTORIES.join(" ");
    let world = World::new().with(&format!("mkdir -p {all}; for d in . {all}; do echo x > $d/f; done; ln -s a/b link"));
    let each = format!("for d in . link {all}; do");
    let mut random = fastrand::Rng::with_seed(20);
    let (mut compared, mut answers) = (0, std::collections::BTreeSet::new());
    // Each `can` is a process, which an emulated machine starts slowly.
    let wanted = if std::env::var_os("PORTA_TEST_ABI").is_some() { 8 } else { 60 };
    while compared < wanted {
        let flags = format!("--preset none {}", policy(&mut random));
        let mut run = world.shell(&format!(r#"porta run $MODE {flags} -- sh -c "$0" $PWD"#));
        let probe = "true < $0/$d/f && r=0 || r=1; true >> $0/$d/f && w=0 || w=1; echo $d $r $w; done 2>/dev/null";
        let kernel = crate::support::Ran::of(run.arg(format!("{each} {probe}")));
        if kernel.status.code() == Some(125) {
            let reasons = ["closed", "protected", "also mounted"];
            assert!(reasons.iter().any(|reason| kernel.stderr.contains(reason)), "{flags}: {kernel:#?}");
            continue;
        }
        let ask = format!(
            "porta can read $d/f {flags} > /dev/null; r=$?; porta can write $d/f {flags} > /dev/null; echo $d $r $?; done"
        );
        assert_eq!(world.sh(&format!("{each} {ask}")).stdout, kernel.ok().stdout, "{flags}");
        answers.extend(kernel.stdout.lines().map(|line| line.split_once(' ').unwrap().1.to_owned()));
        compared += 1;
    }
    assert_eq!(answers.into_iter().collect::<Vec<_>>(), ["0 0", "0 1", "1 1"]);
}
