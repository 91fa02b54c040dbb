//! A program as the back ends run it, with what their plans need to know.

use std::num::NonZero;
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};

use lru::LruCache;

use crate::{Composition, InvalidProgram, Kept, Leaf, Program, Type, Value};
use crate::{cuda, factoring, flags, fusion, invalid, parse};

/// The cells that are kept compiled. A model has a few, and a notebook may define thousands.
const KEPT_CELLS: NonZero<usize> = NonZero::new(64).unwrap();
/// The registers that an interval's inputs, cotangents and states may take in the backward kernel.
const INTERVAL_REGISTERS: usize = 64;
/// Rows this long are often split among blocks, where each tile has a fixed cost. Longer slices then
/// gain more than registers for kept values do.
const LONG_ROW: usize = 8192;
const LONG_INTERVAL_REGISTERS: usize = 80;
/// Below this, a warp's lanes hold consecutive intervals, and long ones spread over many cache lines.
const NARROW_STRIDE: usize = 8;
/// Kernels unroll an interval, and compile slowly beyond this many instructions of the step.
const UNROLLED_COST: usize = 1536;

/// Which way a pass goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Direction {
    Forward,
    Backward,
}

/// What a call adds to its program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Variation {
    /// The pass.
    pub direction: Direction,
    /// Whether steps have flags, which are then one more input.
    pub has_flags: bool,
    /// Whether the flags restart states from other than 0. Those are then the last parameters.
    pub has_inits: bool,
    /// Whether the flags send steps to tables. Their values are then the last inputs and outputs.
    pub has_tables: bool,
}

impl Variation {
    /// With nothing added.
    pub const fn plain(direction: Direction) -> Self {
        Self { direction, has_flags: false, has_inits: false, has_tables: false }
    }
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
    /// What is worth keeping of a step from one walk to the next.
    pub kept: Kept,
    /// Whether the next states read no state, so that a backward pass needs none to be saved.
    pub recalls: bool,
    cost: usize,
    cuda: OnceLock<Arc<str>>,
}

impl Cell {
    /// The same cell as before, if this text was compiled lately.
    pub fn compile(text: &str, variation: Variation) -> Result<Arc<Self>, InvalidProgram> {
        type Recent = LruCache<(String, Variation), Arc<Cell>>;
        static RECENT: LazyLock<Mutex<Recent>> = LazyLock::new(|| LruCache::new(KEPT_CELLS).into());
        let mut recent = RECENT.lock().unwrap_or_else(PoisonError::into_inner);
        let compile = || Self::new(text, variation).map(Arc::new);
        recent.try_get_or_insert((text.into(), variation), compile).cloned()
    }

    fn new(text: &str, variation: Variation) -> Result<Self, InvalidProgram> {
        let mut program = parse::parse(text)?;
        if variation.direction == Direction::Backward {
            program = factoring::factored(&program);
        }
        program = fusion::fused(&program);
        let has_gradients = program.d_states.len() + program.d_params.len() > 0;
        if variation.direction == Direction::Forward && has_gradients {
            return Err(invalid!("a forward program has no adjoints and no gradients"));
        }
        let reads_state = program.graph.dependents(&[Leaf::State]);
        let recalls = !program.next.iter().any(|&next| reads_state[next]);
        let flagged = |variation: Variation| match variation.has_flags {
            true => flags::with_flags(&program, variation),
            false => program.clone(),
        };
        // Few steps go to the tables, so a plan is better made without them.
        let usual = flagged(Variation { has_tables: false, ..variation });
        let cost = usual.graph.cost_of(&usual.roots());
        let mut program = if variation.has_tables { flagged(variation) } else { usual };
        let (kind, carried) = Self::carried_by(&program, variation.direction);
        let composition = Composition::of(&mut program.graph, kind, &carried);
        let roots = [&carried[..], &program.outputs, &program.param_terms()].concat();
        let kept = Kept::of(&program, kind, &carried, &roots);
        Ok(Self { program, variation, composition, kept, recalls, cost, cuda: OnceLock::new() })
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
        self.cost
    }

    /// How many of its inputs come from tables.
    pub fn table_inputs(&self) -> usize {
        let count = self.program.states.len() + self.program.d_states.len();
        if self.variation.has_tables { count } else { 0 }
    }

    /// The types of the inputs that its text declares.
    pub fn own_inputs(&self) -> &[Type] {
        let added = usize::from(self.variation.has_flags) + self.table_inputs();
        &self.program.inputs[..self.program.inputs.len() - added]
    }

    /// The same of its outputs.
    pub fn own_outputs(&self) -> Vec<Type> {
        let Program { graph, outputs, .. } = &self.program;
        let added = if self.variation.has_tables { self.carried().len() } else { 0 };
        outputs[..outputs.len() - added].iter().map(|&output| graph.ty(output)).collect()
    }

    /// The most steps, a power of two, that a kernel should unroll.
    pub fn longest_slice(&self) -> usize {
        1 << (UNROLLED_COST / self.cost().max(1)).max(1).ilog2()
    }

    /// For a forward cell: every how many steps its states should be saved.
    ///
    /// A row has `length` steps, and each lies `stride` elements from the next, where those are known.
    pub fn interval(&self, length: Option<usize>, stride: Option<usize>) -> usize {
        let cotangents = self.own_outputs().into_iter().filter(|ty| ty.is_float());
        let held = self.program.states.iter().chain(self.own_inputs()).copied().chain(cotangents);
        let registers = |ty: Type| ty.bytes() / 4;
        let is_narrow = stride.is_some_and(|stride| stride < NARROW_STRIDE);
        let steps = if length >= Some(LONG_ROW) && !is_narrow {
            let numbers = held.filter(|&ty| ty != Type::Bool);
            LONG_INTERVAL_REGISTERS / numbers.map(registers).sum::<usize>().max(1)
        } else {
            let for_kept = usize::from(!self.kept.values.is_empty());
            INTERVAL_REGISTERS / (held.map(registers).sum::<usize>() + for_kept)
        };
        // The backward step recomputes this one, and then takes about twice as much again.
        let steps = steps.min(self.longest_slice() / 2).clamp(2, if is_narrow { 8 } else { 16 });
        // The backward kernel computes whole intervals, so a short row gets a short one.
        length.map_or(usize::MAX, usize::next_power_of_two).min(1 << steps.ilog2())
    }

    /// How many values of the [`Self::real`] type a run of composed steps takes at most.
    pub fn map_size(&self) -> Option<usize> {
        let composition = self.composition.as_ref().ok()?;
        let size = composition.lines.len();
        let slope_size = if composition.has_steady_slopes { 8 / self.real().bytes() } else { 1 };
        let ends = if composition.clamps { 2 } else { 0 };
        // A matrix of steady slopes holds doubles, and is aligned for them.
        let alignment = if size > 1 { slope_size } else { 1 };
        Some((size * size * slope_size + size + ends).next_multiple_of(alignment))
    }
}
