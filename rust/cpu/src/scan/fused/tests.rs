use fastrand::Rng;
use jax_ext_ir::{Op, Type};

use super::can_fuse;
use crate::scan::machine::Machine;
use crate::scan::prefetcher::Prefetcher;
use crate::scan::tape::{Instruction, Setup, Stage, Tape, stages};
use crate::scan::tile::Turns;

const TYPES: [Type; 3] = [Type::F32, Type::Bool, Type::I32];
/// More than there are vectors, or registers for addresses. They take the types in turn.
const REGISTERS: usize = 48;
const STEPS: usize = 3;
const NUMBERS: [f32; 9] = [0.0, -0.0, 1.0, -2.5, 0.3, 1e-40, f32::MAX, f32::INFINITY, f32::NAN];

fn type_of(register: usize) -> Type {
    TYPES[register % TYPES.len()]
}

/// A bitcast could expose the bits of a NaN, which may differ.
fn drawn_instruction(rng: &mut Rng) -> Option<Instruction> {
    let (op, result, count) = (*rng.choice(Op::ALL)?, rng.usize(..REGISTERS), rng.usize(1..=3));
    let drawn = [(); 3].map(|()| rng.usize(..REGISTERS));
    let sources = [0, 1, 2].map(|at| drawn[if at < count { at } else { 0 }]);
    let (ty, types) = (type_of(result), sources.map(type_of));
    let is_valid = op.accepts(ty, &types[..count]) && !sources.contains(&result);
    let is_wanted = can_fuse(op, ty, types[0]) && (op != Op::Bitcast || ty == types[0]);
    (is_valid && is_wanted).then_some(Instruction { op, ty, from: types[0], result, sources })
}

/// The bits that the registers in the first half end with.
fn run(chained: Vec<Stage>, lanes: usize, turns: Turns, rng: &mut Rng) -> Vec<u32> {
    let has_steps = (0..REGISTERS).map(|register| register % 2 == 0).collect();
    let setup = Setup { has_steps, value_bytes: 4, ..Setup::default() };
    let mut machine = Machine::new(&setup, STEPS);
    machine.start(lanes, &[]);
    let places = || (0..REGISTERS).flat_map(|register| (0..STEPS).map(move |x| (register, x)));
    for (register, step) in places() {
        machine.registers[register].lanes_mut(step, lanes).fill_with(|| match type_of(register) {
            Type::F32 => NUMBERS[rng.usize(..NUMBERS.len())].to_bits(),
            Type::Bool => rng.u32(..2),
            _ => rng.i32(-3..3) as u32,
        });
    }
    machine.run(&Tape { chained, ..Tape::default() }, turns, &mut Prefetcher::default());
    let bits = |(register, step): (usize, usize)| {
        let is_nan = move |bits| type_of(register) == Type::F32 && f32::from_bits(bits).is_nan();
        let values = machine.registers[register].lanes::<u32>(step, lanes);
        values.iter().map(move |&bits| if is_nan(bits) { !0 } else { bits })
    };
    places().filter(|&(register, _)| register < REGISTERS / 2).flat_map(bits).collect()
}

#[test]
fn fused_instructions_give_the_interpreters_bits() {
    let mut rng = Rng::with_seed(0);
    for _ in 0..300 {
        let drawn = (0..rng.usize(..20_000)).filter_map(|_| drawn_instruction(&mut rng));
        let instructions = Vec::from_iter(drawn);
        // What a step reads before it writes it, the step before must have stored.
        let is_carried = |register| {
            let mut writers = instructions.iter().take_while(|x| x.result != register);
            writers.any(|instruction| instruction.sources.contains(&register))
        };
        let fused = stages(&instructions, |x| x < REGISTERS / 2 || is_carried(x));
        let interpreted = instructions.iter().copied().map(Stage::Interpreted).collect();
        let (lanes, seed) = (rng.usize(1..200), rng.u64(..));
        let turns = [Turns::forward, Turns::backward][rng.usize(..2)](STEPS);
        let [fused, interpreted] =
            [fused, interpreted].map(|x| run(x, lanes, turns, &mut Rng::with_seed(seed)));
        assert!(fused == interpreted, "{} instructions on {lanes} lanes", instructions.len());
    }
}
