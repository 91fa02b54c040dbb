//! Gives a program's values their registers.

use std::collections::HashMap;

use jax_ext_ir::{Graph, Leaf, Node, Program, Value};

use super::schedule::schedule;
use super::tape::{Instruction, Setup, Stage, Tape, stages};

type Places = HashMap<Value, usize>;

pub struct Assembler<'a> {
    graph: &'a Graph,
    /// What tapes find in place: leaves, values that are the same at every step, and given ones.
    placed: Places,
    /// The registers that can be used again, without steps and with them.
    free: [Vec<usize>; 2],
    pub setup: Setup,
}

impl<'a> Assembler<'a> {
    pub fn new(program: &'a Program, value_bytes: usize) -> Self {
        let (graph, setup) = (&program.graph, Setup { value_bytes, ..Setup::default() });
        let mut assembler = Self { graph, placed: Places::new(), free: Default::default(), setup };
        let varies = graph.dependents(&[Leaf::State, Leaf::Input, Leaf::Adjoint]);
        for value in graph.needed_for(&program.roots()) {
            let Self { setup, placed, .. } = &mut assembler;
            let (node, register) = (graph.node(value), setup.has_steps.len());
            match *node {
                Node::Leaf(Leaf::Input, index) => setup.inputs.push((index, register)),
                Node::Leaf(..) => {}
                Node::Constant(bits) => setup.constants.push((register, graph.ty(value), bits)),
                Node::Apply(..) if varies[value] => continue,
                Node::Apply(..) => {
                    let once = instruction(graph, value, register, placed);
                    setup.stages.push(Stage::Interpreted(once));
                }
            }
            placed.insert(value, register);
            setup.has_steps.push(matches!(node, Node::Leaf(Leaf::Input, _)));
        }
        assembler.setup.params = assembler.leaves(Leaf::Param, program.params.len());
        assembler
    }

    /// The register of each of the first `count` leaves of a kind, whether or not a step reads it.
    pub fn leaves(&mut self, kind: Leaf, count: usize) -> Vec<usize> {
        let register = |index| {
            let is_leaf = |value: &Value| *self.graph.node(*value) == Node::Leaf(kind, index);
            let placed = self.placed.keys().copied().find(is_leaf);
            placed.map(|value| self.placed[&value]).unwrap_or_else(|| self.fresh(false))
        };
        (0..count).map(register).collect()
    }

    /// Later tapes will find these values in these registers.
    pub fn give(&mut self, values: &[Value], registers: &[usize]) {
        self.placed.extend(values.iter().copied().zip(registers.iter().copied()));
    }

    /// It ends each step by putting the values that are `carried` in those registers.
    pub fn tape(&mut self, outputs: &[Value], carried: (&[Value], &[usize])) -> Tape {
        let (graph, roots) = (self.graph, [outputs, carried.0].concat());
        let mut computed =
            graph.needed_beyond(&Vec::from_iter(self.placed.keys().copied()), &roots);
        computed.retain(|value| !self.placed.contains_key(value));
        let waits = graph.derive(|value, waits| match self.placed.get(&value) {
            Some(register) => carried.1.contains(register),
            None => graph.node(value).operands().iter().any(|&operand| waits[operand]),
        });
        let early_count = schedule(graph, &mut computed, &waits);

        let registers: Vec<_> = outputs.iter().map(|_| self.fresh(true)).collect();
        let own = outputs.iter().copied().zip(registers.iter().copied());
        let (mut instructions, places, held) = self.allocate(&computed, early_count, own, &roots);
        let copy = |value: Value, to| Instruction::copy(graph.ty(value), places[&value], to);
        let moved = outputs.iter().zip(&registers).filter(|&(value, to)| places[value] != *to);
        instructions.extend(moved.map(|(&value, &to)| copy(value, to)));
        let handed_on = carried.0.iter().zip(carried.1).map(|(&value, &to)| copy(value, to));
        instructions.extend(self.at_once(handed_on.collect()));
        held.into_iter().for_each(|register| self.release(register));

        let (early, chained) = instructions.split_at(early_count);
        let is_result = |register| registers.contains(&register) || carried.1.contains(&register);
        let is_chained = |register| chained.iter().any(|x| x.sources.contains(&register));
        let early = stages(early, |register| is_result(register) || is_chained(register));
        Tape { early, chained: stages(chained, is_result), outputs: registers }
    }

    /// The instructions, each value's register, and those registers that could not be released yet.
    fn allocate(
        &mut self,
        computed: &[Value],
        early_count: usize,
        outputs: impl Iterator<Item = (Value, usize)>,
        roots: &[Value],
    ) -> (Vec<Instruction>, Places, Vec<usize>) {
        let (graph, outputs) = (self.graph, Places::from_iter(outputs));
        let (mut uses, mut places) = (graph.table(0usize), self.placed.clone());
        let operands = computed.iter().flat_map(|&value| graph.node(value).operands());
        operands.chain(roots).for_each(|&value| uses[value] += 1);
        let (mut instructions, mut held) = (Vec::new(), Vec::new());
        for (at, &value) in computed.iter().enumerate() {
            let output = outputs.get(&value).copied();
            let result = output.unwrap_or_else(|| self.unused(at < early_count));
            held.extend(output.is_none().then_some(result));
            instructions.push(instruction(graph, value, result, &places));
            places.insert(value, result);
            for &operand in graph.node(value).operands() {
                uses[operand] -= 1;
                if uses[operand] == 0 && !self.placed.contains_key(&operand) {
                    held.retain(|&register| register != places[&operand]);
                    self.release(places[&operand]);
                }
            }
        }
        (instructions, places, held)
    }

    /// Orders copies so that each reads what its source held before any of them.
    fn at_once(&mut self, mut copies: Vec<Instruction>) -> Vec<Instruction> {
        copies.retain(|copy| copy.sources[0] != copy.result);
        let (targets, mut first) = (Vec::from_iter(copies.iter().map(|x| x.result)), Vec::new());
        for copy in copies.iter_mut().filter(|copy| targets.contains(&copy.sources[0])) {
            let aside = self.fresh(false);
            first.push(Instruction { result: aside, ..*copy });
            copy.sources = [aside; 3];
        }
        [first, copies].concat()
    }

    fn unused(&mut self, has_steps: bool) -> usize {
        self.free[usize::from(has_steps)].pop().unwrap_or_else(|| self.fresh(has_steps))
    }

    fn release(&mut self, register: usize) {
        self.free[usize::from(self.setup.has_steps[register])].push(register);
    }

    fn fresh(&mut self, has_steps: bool) -> usize {
        self.setup.has_steps.push(has_steps);
        self.setup.has_steps.len() - 1
    }
}

fn instruction(graph: &Graph, value: Value, result: usize, places: &Places) -> Instruction {
    let Node::Apply(op, operands) = graph.node(value) else {
        unreachable!("it has no instruction")
    };
    let sources = [0, 1, 2].map(|at| places[operands.get(at).unwrap_or(&operands[0])]);
    Instruction { op: *op, ty: graph.ty(value), from: graph.ty(operands[0]), result, sources }
}
