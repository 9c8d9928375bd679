//! What users stored with a release opens in this one. `golden/formats` has a directory for each format version, whose
//! files are never written again.

use std::fs;

use porta_plan::codec;

use crate::support::World;

macro_rules! stored {
    ($name:literal) => {
        include_bytes!(concat!("../../golden/formats/", $name)).as_slice()
    };
}

fn world() -> World {
    let world = World::new().with("mkdir data; touch vars ca.pem; mkdir -p ~/.local/state/porta/trust");
    let files = [
        ("porta.toml", stored!("1/porta.toml")),
        ("team.toml", stored!("1/team.toml")),
        ("porta.plan", stored!("1/porta.plan")),
        ("plan.bin", stored!("1/plan.bin")),
        ("wasm.bin", stored!("1/wasm.bin")),
        ("wasm.plan", stored!("1/wasm.plan")),
        ("sealed.bin", stored!("2/sealed.bin")),
        ("sealed.plan", stored!("2/sealed.plan")),
    ];
    files.iter().for_each(|(name, bytes)| fs::write(world.project.join(name), bytes).unwrap());
    world
}

#[test]
fn binary_plans_open_whole() {
    let world = world();
    for (binary, text) in [("plan.bin", "porta.plan"), ("wasm.bin", "wasm.plan"), ("sealed.bin", "sealed.plan")] {
        assert_eq!(world.sh(&format!("porta show {binary}")).ok().stdout, world.read(text));
        world.sh(&format!("porta diff {binary} {text} && porta diff {text} {binary}")).ok();
    }
}

#[test]
fn version_1_takes_a_body_of_its_own_length_and_no_other() {
    let world = World::new().with("porta compile -o linux.bin; porta compile --target macos -o macos.bin");
    // Only a Linux plan has grown since, by its last byte.
    for (name, grown) in [("linux.bin", 1), ("macos.bin", 0)] {
        let newest = fs::read(world.project.join(name)).unwrap();
        let body = [&newest[20..], &[0]].concat();
        let decode = |length: usize| {
            let header = [1, length as u32, codec::checksum(&body[..length])].map(u32::to_le_bytes);
            codec::decode(&*[codec::MAGIC, header.as_flattened(), &body[..length]].concat()).ok()
        };
        let length = body.len() - 1 - grown;
        assert_eq!(decode(length), Some(codec::decode(&*newest).unwrap()));
        assert!(decode(length - 1).is_none() && decode(length + 1).is_none(), "{name}");
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_binary_plan_runs() {
    in_own_network!();
    let world = world();
    let run = |script| world.sh(&format!("KEY=k OWN=o porta-exec --project . plan.bin -- sh -c '{script}'"));
    run("touch made && cat $CACHE/seeded && echo $KEY | cut -c-18").ok().prints("textpat_porta-cred-KEY");
    run("touch data/made").denied();
}

#[test]
fn a_lock_and_an_approval_hold_their_policy_and_no_more() {
    in_own_network!();
    let world = world();
    // An approval names its file, and is stored under a checksum of that name.
    let file = world.project.join("porta.toml");
    let record =
        format!("../home/.local/state/porta/trust/{:08x}", codec::checksum(file.as_os_str().as_encoded_bytes()));
    let approval = str::from_utf8(stored!("1/trust")).unwrap().replace("/project/porta.toml", file.to_str().unwrap());
    let up = || world.sh("KEY=k OWN=o porta up");
    up().refused("not trusted");
    fs::write(world.project.join(record), approval).unwrap();
    up().ok().prints("up");
    world.sh("sed -i s/npmrc/netrc/ porta.toml").ok();
    up().refused("goes beyond porta.plan");
    world.sh("rm porta.plan").ok();
    up().refused("not trusted");
}
