//! A program as the back ends run it, with what their plans need to know.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use crate::{Composition, InvalidProgram, Leaf, Node, Program, Type, Value};
use crate::{cuda, flags, fusion, invalid, parse};

/// The cells that are kept compiled. A model has a few, and a notebook may define thousands.
const KEPT_CELLS: usize = 64;
/// The registers that an interval's inputs, cotangents and states may take in the backward kernel.
const INTERVAL_REGISTERS: usize = 64;
/// Kernels unroll an interval, and compile slowly beyond this many instructions of the step.
const UNROLLED_COST: usize = 1536;

/// Which way a pass goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Direction {
    Forward,
    Backward,
}

/// What a call adds to its program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variation {
    /// The pass.
    pub direction: Direction,
    /// Whether steps have flags, which are then the last input.
    pub has_flags: bool,
    /// Whether the flags restart states from other than 0. Those are then the last parameters.
    pub has_inits: bool,
}

/// A program with its flags built in and its products fused.
#[derive(Debug)]
pub struct Cell {
    /// The step.
    pub program: Program,
    /// What it was compiled for.
    pub variation: Variation,
    /// The pass's closed form, or why it has none.
    pub composition: Result<Composition, String>,
    text: String,
    cuda: OnceLock<Arc<str>>,
}

impl Cell {
    /// The same cell as before, if this text was compiled lately.
    pub fn compile(text: &str, variation: Variation) -> Result<Arc<Self>, InvalidProgram> {
        static RECENT: Mutex<VecDeque<Arc<Cell>>> = Mutex::new(VecDeque::new());
        let mut recent = RECENT.lock().unwrap_or_else(PoisonError::into_inner);
        let found = recent.iter().position(|cell| cell.variation == variation && cell.text == text);
        let cell = match found.and_then(|index| recent.remove(index)) {
            Some(cell) => cell,
            None => Arc::new(Self::new(text, variation)?),
        };
        recent.push_front(cell.clone());
        recent.truncate(KEPT_CELLS);
        Ok(cell)
    }

    fn new(text: &str, variation: Variation) -> Result<Self, InvalidProgram> {
        let mut program = fusion::fused(&parse::parse(text)?);
        let has_gradients = program.d_states.len() + program.d_params.len() > 0;
        if variation.direction == Direction::Forward && has_gradients {
            return Err(invalid!("a forward program has no adjoints and no gradients"));
        }
        if variation.has_flags {
            program = flags::with_flags(&program, variation.has_inits);
        }
        let (kind, carried) = Self::carried_by(&program, variation.direction);
        let composition = Composition::of(&mut program.graph, kind, &carried);
        Ok(Self { program, variation, composition, text: text.into(), cuda: OnceLock::new() })
    }

    fn carried_by(program: &Program, direction: Direction) -> (Leaf, Vec<Value>) {
        match direction {
            Direction::Forward => (Leaf::State, program.next.clone()),
            Direction::Backward => (Leaf::Adjoint, program.previous_adjoints()),
        }
    }

    /// What a step of this pass hands to the next.
    pub fn carried(&self) -> Vec<Value> {
        Self::carried_by(&self.program, self.variation.direction).1
    }

    /// The header that `kernels/scan/` compiles against.
    pub fn cuda(&self) -> Arc<str> {
        self.cuda.get_or_init(|| cuda::header(self).into()).clone()
    }

    /// The float type that is as wide as any of its values.
    pub fn real(&self) -> Type {
        let graph = &self.program.graph;
        if graph.values().any(|value| graph.ty(value).bytes() == 8) { Type::F64 } else { Type::F32 }
    }

    /// About how many instructions a step takes on a GPU.
    pub fn cost(&self) -> usize {
        self.cost_of(&self.program.roots())
    }

    /// The same for only the work that these values take.
    pub fn cost_of(&self, roots: &[Value]) -> usize {
        let graph = &self.program.graph;
        let cost = |value| match graph.node(value) {
            Node::Apply(op, _) => op.cost() * graph.ty(value).bytes() / 4,
            _ => 0,
        };
        graph.needed_for(roots).into_iter().map(cost).sum()
    }

    /// The most steps, a power of two, that a kernel should unroll.
    pub fn longest_slice(&self) -> usize {
        1 << (UNROLLED_COST / self.cost().max(1)).max(1).ilog2()
    }

    /// For a forward cell: every how many steps its states should be saved.
    pub fn interval(&self) -> usize {
        let Program { graph, states, inputs, outputs, .. } = &self.program;
        let inputs = &inputs[..inputs.len() - usize::from(self.variation.has_flags)];
        let cotangents = outputs.iter().map(|&output| graph.ty(output)).filter(|ty| ty.is_float());
        let held = states.iter().chain(inputs).copied().chain(cotangents);
        let steps = INTERVAL_REGISTERS / held.map(|ty| ty.bytes() / 4).sum::<usize>();
        // The backward step recomputes this one, and then takes about twice as much again.
        1 << steps.min(self.longest_slice() / 2).clamp(2, 16).ilog2()
    }

    /// How many values of the [`Self::real`] type a run of composed steps takes at most.
    pub fn map_size(&self) -> Option<usize> {
        let composition = self.composition.as_ref().ok()?;
        let size = composition.lines.len();
        let slope_size = if composition.has_steady_slopes { 8 / self.real().bytes() } else { 1 };
        let ends = if composition.clamps { 2 } else { 0 };
        Some((size * size * slope_size + size + ends).next_multiple_of(slope_size))
    }
}
