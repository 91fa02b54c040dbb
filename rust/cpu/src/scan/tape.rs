//! A program's values as instructions on numbered registers.

use std::collections::HashMap;

use jax_ext_ir::{Graph, Leaf, Node, Op, Program, Type, Value};

pub struct Instruction {
    pub op: Op,
    pub ty: Type,
    /// That of the first operand.
    pub from: Type,
    /// Never one of the sources.
    pub result: usize,
    pub sources: [usize; 3],
}

/// What computes some of a program's values at each step.
pub struct Tape {
    pub instructions: Vec<Instruction>,
    /// The inputs that it reads, each with its register.
    pub inputs: Vec<(usize, usize)>,
    /// Where it leaves each of those values.
    pub results: Vec<usize>,
}

/// Gives out registers. Leaves, and values that are the same at every step, keep theirs.
pub struct Assembler<'a> {
    graph: &'a Graph,
    kept: HashMap<Value, usize>,
    leaves: HashMap<(Leaf, usize), usize>,
    free: Vec<usize>,
    pub registers: usize,
    pub constants: Vec<(usize, Type, u64)>,
    /// What runs once for each strip, when the constants and parameters are in place.
    pub setup: Vec<Instruction>,
}

impl<'a> Assembler<'a> {
    pub fn new(program: &'a Program) -> Self {
        let graph = &program.graph;
        let (kept, leaves) = Default::default();
        let mut assembler = Self {
            graph,
            kept,
            leaves,
            free: vec![],
            registers: 0,
            constants: vec![],
            setup: vec![],
        };
        let varies = graph.dependents(&[Leaf::State, Leaf::Input, Leaf::Adjoint]);
        for value in graph.needed_for(&program.roots()) {
            let register = assembler.registers;
            match *graph.node(value) {
                Node::Leaf(kind, index) => drop(assembler.leaves.insert((kind, index), register)),
                Node::Constant(bits) => assembler.constants.push((register, graph.ty(value), bits)),
                Node::Apply(..) if varies[value] => continue,
                Node::Apply(..) => {
                    assembler.setup.push(instruction(graph, value, register, &assembler.kept))
                }
            }
            assembler.kept.insert(value, register);
            assembler.registers += 1;
        }
        assembler
    }

    /// The register of each of the first `count` leaves of a kind, whether or not a step reads it.
    pub fn leaves(&mut self, kind: Leaf, count: usize) -> Vec<usize> {
        (0..count)
            .map(|index| self.leaves.get(&(kind, index)).copied().unwrap_or_else(|| self.fresh()))
            .collect()
    }

    /// Tapes share their other registers, so one's results last only until the next one runs.
    pub fn tape(&mut self, roots: &[Value]) -> Tape {
        let (graph, needed) = (self.graph, self.graph.needed_for(roots));
        let mut uses = graph.table(0usize);
        let operands = needed.iter().flat_map(|&value| graph.node(value).operands());
        operands.chain(roots).for_each(|&value| uses[value] += 1);

        let (mut places, mut instructions, mut inputs) = (self.kept.clone(), vec![], vec![]);
        for &value in &needed {
            if let Node::Leaf(Leaf::Input, index) = *graph.node(value) {
                inputs.push((index, places[&value]));
            }
            if self.kept.contains_key(&value) {
                continue;
            }
            let result = self.free.pop().unwrap_or_else(|| self.fresh());
            instructions.push(instruction(graph, value, result, &places));
            places.insert(value, result);
            for &operand in graph.node(value).operands() {
                uses[operand] -= 1;
                if uses[operand] == 0 && !self.kept.contains_key(&operand) {
                    self.free.push(places[&operand]);
                }
            }
        }
        let is_live = |value: &&Value| uses[**value] > 0 && !self.kept.contains_key(value);
        self.free.extend(needed.iter().filter(is_live).map(|value| places[value]));
        Tape { instructions, inputs, results: roots.iter().map(|root| places[root]).collect() }
    }

    fn fresh(&mut self) -> usize {
        self.registers += 1;
        self.registers - 1
    }
}

fn instruction(
    graph: &Graph,
    value: Value,
    result: usize,
    places: &HashMap<Value, usize>,
) -> Instruction {
    let Node::Apply(op, operands) = graph.node(value) else {
        unreachable!("it has no instruction")
    };
    let sources = [0, 1, 2].map(|at| places[operands.get(at).unwrap_or(&operands[0])]);
    Instruction { op: *op, ty: graph.ty(value), from: graph.ty(operands[0]), result, sources }
}
