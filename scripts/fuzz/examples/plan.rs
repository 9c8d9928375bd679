//! The binary plan, and what `porta show` and `porta diff` make of one that the compiler did not write.
#![no_main]

use porta_fuzz::{corpus, project};
use porta_plan::{Handoff, Plan, codec};
use porta_policy::diff::{self, Side};
use porta_policy::text;

const HEADER_BYTES: usize = 20;

libfuzzer_sys::fuzz_target!(init: corpus::begin(first_inputs), |input: &[u8]| match input {
    [0, file @ ..] => codec::decode(file).into_iter().for_each(|plan| check(plan, file)),
    // No mutation would get past the checksum.
    [1, body @ ..] => codec::decode(&*sealed(body)).into_iter().for_each(|plan| check(plan, &sealed(body))),
    [2, file @ ..] => {
        if let Ok((plan, handoff)) = codec::decode_with_handoff(file) {
            let again = codec::decode_with_handoff(&*codec::encode_with_handoff(&plan, &handoff).unwrap()).unwrap();
            assert_eq!((again.0, format!("{:?}", again.1)), (plan, format!("{handoff:?}")));
        }
    }
    _ => {}
});

fn first_inputs() -> Vec<Vec<u8>> {
    let compiled = project::examples().into_iter().filter_map(|example| project::compile(&example).ok());
    let mut plans = Vec::from_iter(compiled.map(|compiled| compiled.plan()));
    // Mutations would be spent on the lowerings, which are most of a plan.
    let bare = project::compile(&format!("{}preset none\ntarget macos", project::PART)).unwrap().plan();
    let porta_plan::Lowering::Macos(mut macos) = bare.lowering else { unreachable!() };
    (macos.sbpl, macos.files, macos.env) = Default::default();
    let lowering = porta_plan::Lowering::Macos(macos);
    plans.extend(plans.clone().into_iter().map(|plan| Plan { lowering: lowering.clone(), ..plan }));

    let whole = codec::encode(plans.last().unwrap()).unwrap();
    let handed = codec::encode_with_handoff(plans.last().unwrap(), &Handoff::default()).unwrap();
    let bodies = plans.iter().map(|plan| [&[1], &codec::encode(plan).unwrap()[HEADER_BYTES..]].concat());
    bodies.chain([[&[0], &*whole].concat(), [&[2], &*handed].concat()]).collect()
}

fn sealed(body: &[u8]) -> Vec<u8> {
    let header = [codec::VERSION, body.len() as u32, codec::checksum(body)].map(u32::to_le_bytes);
    [codec::MAGIC, header.as_flattened(), body].concat()
}

fn check(plan: Plan, file: &[u8]) {
    let mut as_newest = file.to_vec();
    as_newest[codec::MAGIC.len()] += u8::from(file[codec::MAGIC.len()] == 1);
    assert_eq!(as_newest, sealed(&file[HEADER_BYTES..]), "a wrong header is accepted");
    // Not the same bytes: a number may have been padded, or a set out of order.
    let encoded = codec::encode(&plan).unwrap();
    assert!(encoded.len() <= file.len() + usize::from(as_newest != file));
    assert_eq!(codec::decode(&*encoded).unwrap(), plan);
    assert!(codec::decode(&file[..file.len() - 1]).is_err() && codec::decode(&*[file, &[0]].concat()).is_err());

    project::assert_printable(&text::plan(&plan));
    for (line, _) in text::policy(&plan.policy) {
        assert!(!line.contains('\n'), "one rule is shown as two: {line:?}");
    }
    serde_json::to_string(&plan).unwrap();

    // Comparing is slow, so it is left to a few inputs.
    if file[HEADER_BYTES - 1].is_multiple_of(16) {
        let roots = plan.roots.clone();
        let (side, nothing) = (Side::of_plan(plan), Side::default());
        for change in [diff::side_gains(&nothing, &side, &roots), diff::side_gains(&side, &nothing, &roots)].concat() {
            project::assert_printable(&change.ability);
        }
    }
}
