//! Refusals to one classic BPF program.
//!
//! One program, because the kernel compiles each filter at every launch; and a binary search, because it also runs
//! the filter once for every system call number then, to learn which ones it may skip the filter for.

use std::collections::BTreeMap;

use porta_plan::linux::{Answer, Arch, Condition, Errno, Instruction, OTHER_CALLS, Refusal};

const LOAD: u16 = 0x20;
const AND: u16 = 0x54;
const JUMP: u16 = 0x05;
const JUMP_IF_EQUAL: u16 = 0x15;
const JUMP_IF_AT_LEAST: u16 = 0x35;
const JUMP_IF_ANY_BIT: u16 = 0x45;
const RETURN: u16 = 0x06;

const ALLOW: u32 = 0x7fff_0000;
const FAIL_WITH: u32 = 0x0005_0000;
const NOTIFY: u32 = 0x7fc0_0000;
const KILL_PROCESS: u32 = 0x8000_0000;

/// Offsets in `struct seccomp_data`. Both architectures are little-endian, so an argument starts with its low half.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGUMENTS: u32 = 16;

/// x32 calls share x86_64's audit value, and set this bit in their number.
const X32_BIT: u32 = 0x4000_0000;

const fn audit_value(arch: Arch) -> u32 {
    match arch {
        Arch::X86_64 => 0xc000_003e,
        Arch::Aarch64 => 0xc000_00b7,
    }
}

const fn action(answer: Answer) -> u32 {
    match answer {
        Answer::Fail(errno) => FAIL_WITH | errno as u32,
        Answer::Pretend => FAIL_WITH,
        Answer::Broker => NOTIFY,
        Answer::Allow => ALLOW,
    }
}

fn number(syscall: &str, arch: Arch) -> u32 {
    let number = match arch {
        Arch::X86_64 => syscall.parse().map(|call: syscalls::x86_64::Sysno| call.id()),
        // The crate has another name for this one.
        Arch::Aarch64 if syscall == "newfstatat" => Ok(syscalls::aarch64::Sysno::fstatat.id()),
        Arch::Aarch64 => syscall.parse().map(|call: syscalls::aarch64::Sysno| call.id()),
    };
    number.expect("the names are constants, and the tests assemble each for both architectures").cast_unsigned()
}

fn named_and_other(refusals: &[Refusal]) -> (&[Refusal], Answer) {
    match refusals {
        [named @ .., last] if last.syscall == OTHER_CALLS => (named, last.answer),
        named => (named, Answer::Allow),
    }
}

pub fn assemble(refusals: &[Refusal], arch: Arch) -> Vec<Instruction> {
    let (refusals, otherwise) = named_and_other(refusals);
    let mut program = Backwards::default();
    let otherwise = program.answer(action(otherwise));

    // Where each range of numbers starts, and the code that answers it.
    let mut ranges = BTreeMap::from([(0, otherwise), (X32_BIT, program.answer(action(Errno::ENOSYS.into())))]);
    for refusals in refusals.chunk_by(|a, b| a.syscall == b.syscall) {
        let number = number(&refusals[0].syscall, arch);
        ranges.insert(number, refusals.iter().rfold(otherwise, |next, refusal| program.refusal(refusal, next)));
        ranges.entry(number + 1).or_insert(otherwise);
    }
    let mut ranges: Vec<_> = ranges.into_iter().collect();
    ranges.dedup_by_key(|(_, code)| *code);

    // Numbers of another architecture would mean other calls.
    let kill = program.answer(KILL_PROCESS);
    program.search(&ranges);
    let native = program.push(LOAD, NUMBER);
    program.branch(JUMP_IF_EQUAL, audit_value(arch), native, kill);
    program.push(LOAD, ARCH);
    program.instructions.reverse();
    program.instructions
}

/// An instruction, counted from the program's end.
type Label = usize;

/// Written last instruction first: BPF jumps only forwards, so every target is known by the time it is needed.
#[derive(Default)]
struct Backwards {
    instructions: Vec<Instruction>,
    answers: BTreeMap<u32, Label>,
}

impl Backwards {
    fn push(&mut self, code: u16, k: u32) -> Label {
        self.instructions.push(Instruction { code, jt: 0, jf: 0, k });
        self.instructions.len() - 1
    }

    fn distance(&self, to: Label) -> usize {
        self.instructions.len() - 1 - to
    }

    fn branch(&mut self, code: u16, k: u32, then: Label, otherwise: Label) -> Label {
        // A branch reaches 255 instructions, and a plain jump any distance.
        let [then, otherwise] = [then, otherwise].map(|to| match self.distance(to) {
            ..250 => to,
            far => self.push(JUMP, far as u32),
        });
        let (jt, jf) = (self.distance(then) as u8, self.distance(otherwise) as u8);
        self.instructions.push(Instruction { code, jt, jf, k });
        self.instructions.len() - 1
    }

    fn answer(&mut self, action: u32) -> Label {
        let label = self.answers.get(&action).copied().unwrap_or_else(|| self.push(RETURN, action));
        self.answers.insert(action, label);
        label
    }

    fn refusal(&mut self, refusal: &Refusal, otherwise: Label) -> Label {
        let mut next = self.answer(action(refusal.answer));
        // Tests of the same bits share one load.
        for tests in refusal.when.chunk_by(|a, b| (a.argument, a.mask) == (b.argument, b.mask)).rev() {
            let Condition { argument, mask, .. } = tests[0];
            if let [Condition { equal: false, value: 0, .. }] = tests {
                self.branch(JUMP_IF_ANY_BIT, mask, next, otherwise);
            } else {
                for test in tests.iter().rev() {
                    let (equal, unequal) = if test.equal { (next, otherwise) } else { (otherwise, next) };
                    next = self.branch(JUMP_IF_EQUAL, test.value, equal, unequal);
                }
                if mask != u32::MAX {
                    self.push(AND, mask);
                }
            }
            next = self.push(LOAD, ARGUMENTS + 8 * u32::from(argument));
        }
        next
    }

    fn search(&mut self, ranges: &[(u32, Label)]) -> Label {
        if let [(_, code)] = ranges {
            return *code;
        }
        let (low, high) = ranges.split_at(ranges.len() / 2);
        let (above, below) = (self.search(high), self.search(low));
        self.branch(JUMP_IF_AT_LEAST, high[0].0, above, below)
    }
}

#[cfg(test)]
mod tests {
    use porta_plan::{Network, Policy};

    use super::super::syscalls::{for_proxy, refusals};
    use super::super::{Lowering, seal};
    use super::*;

    fn run(program: &[Instruction], audit: u32, number: u32, arguments: [u64; 6]) -> u32 {
        let mut data = vec![number, audit, 0, 0];
        data.extend(arguments.iter().flat_map(|&argument| [argument as u32, (argument >> 32) as u32]));
        let (mut at, mut register) = (0, 0);
        loop {
            let Instruction { code, jt, jf, k } = program[at];
            let skip = |taken| usize::from(if taken { jt } else { jf });
            at += 1;
            match code {
                LOAD => register = data[k as usize / 4],
                AND => register &= k,
                JUMP => at += k as usize,
                JUMP_IF_EQUAL => at += skip(register == k),
                JUMP_IF_AT_LEAST => at += skip(register >= k),
                JUMP_IF_ANY_BIT => at += skip(register & k != 0),
                RETURN => return k,
                _ => panic!("unknown instruction {code:#x}"),
            }
        }
    }

    fn every_filter() -> Vec<(Arch, Vec<Refusal>)> {
        let ports = Network::Ports { connect: [443].into(), bind: [].into() };
        let mut filters = Vec::new();
        for network in [Network::Open, Network::None, ports] {
            let policy = Policy { network, ..Policy::default() };
            for (abi, namespaces, may_use_broker) in
                [(1, false, false), (2, false, true), (6, true, true), (10, false, true)]
            {
                filters.extend(
                    [Arch::X86_64, Arch::Aarch64].map(|arch| {
                        (arch, refusals(Lowering { policy: &policy, abi, namespaces, may_use_broker }, arch))
                    }),
                );
            }
        }
        let proxy = Lowering { policy: &Policy::default(), abi: 10, namespaces: false, may_use_broker: false };
        for arch in [Arch::X86_64, Arch::Aarch64] {
            filters.extend([for_proxy(proxy, arch), seal::loading(), seal::running()].map(|list| (arch, list)));
        }
        filters
    }

    fn assert_program_matches(list: &[Refusal], arch: Arch, random: &mut fastrand::Rng) {
        let program = assemble(list, arch);
        let (list, otherwise) = named_and_other(list);
        for call in 0..600 {
            let of_call: Vec<_> = list.iter().filter(|refusal| number(&refusal.syscall, arch) == call).collect();
            let tests: Vec<_> = of_call.iter().flat_map(|refusal| &refusal.when).collect();
            for _ in 0..if tests.is_empty() { 1 } else { 300 } {
                let mut arguments = [0; 6].map(|_| random.u64(..));
                for test in &tests {
                    if random.bool() {
                        let argument = &mut arguments[usize::from(test.argument)];
                        *argument = *argument & !u64::from(test.mask) | u64::from(test.value);
                    }
                }
                let holds = |test: &Condition| {
                    (arguments[usize::from(test.argument)] as u32 & test.mask == test.value) == test.equal
                };
                let first = of_call.iter().find(|refusal| refusal.when.iter().all(holds));
                let expected = action(first.map_or(otherwise, |refusal| refusal.answer));
                assert_eq!(
                    run(&program, audit_value(arch), call, arguments),
                    expected,
                    "{arch:?} {call} {arguments:x?}"
                );
            }
        }
    }

    #[test]
    fn the_program_does_what_the_printed_list_says() {
        let mut random = fastrand::Rng::with_seed(1);
        for (arch, list) in every_filter() {
            assert_program_matches(&list, arch, &mut random);
        }
    }

    #[test]
    fn branches_reach_across_a_long_program() {
        let test = |value| Condition { argument: 0, mask: u32::MAX, equal: true, value };
        let refusal = |value| Refusal { syscall: "ioctl".into(), when: vec![test(value)], answer: Errno::EPERM.into() };
        let list: Vec<_> = (0..200).map(refusal).collect();
        assert!(assemble(&list, Arch::X86_64).iter().any(|instruction| instruction.code == JUMP));
        assert_program_matches(&list, Arch::X86_64, &mut fastrand::Rng::with_seed(2));
    }

    #[test]
    fn other_calling_conventions_give_no_way_round() {
        const AUDIT_I386: u32 = 0x4000_0003;
        for (arch, list) in every_filter() {
            let (program, gettid) = (assemble(&list, arch), number("gettid", arch));
            assert_eq!(run(&program, audit_value(arch), gettid, [0; 6]), ALLOW);
            assert_eq!(run(&program, audit_value(arch), gettid | X32_BIT, [0; 6]), FAIL_WITH | 38);
            assert_eq!(run(&program, AUDIT_I386, gettid, [0; 6]), KILL_PROCESS);
        }
    }
}
