//! A cell's tapes, which are assembled at its first call.

use std::num::NonZero;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use jax_ext_ir::{Cell, Direction, Leaf, Node};
use lru::LruCache;

use super::assembler::Assembler;
use super::tape::{Setup, Tape};

const KEPT_CODES: NonZero<usize> = NonZero::new(64).unwrap();

pub struct Code {
    pub setup: Setup,
    /// The registers of the states.
    pub states: Vec<usize>,
    /// Those of the adjoints, then of the wanted parameters' sums.
    pub adjoints: Vec<usize>,
    /// Backward, it walks the states over a tile, and leaves what `step` needs of each step.
    pub recompute: Tape,
    pub step: Tape,
    /// Keeps the cell's address from being used for another.
    _cell: Arc<Cell>,
}

impl Code {
    /// For a pass that sums the terms that are `wanted`.
    pub fn of(cell: &Arc<Cell>, wanted: Vec<bool>) -> Arc<Self> {
        type Recent = LruCache<(usize, Vec<bool>), Arc<Code>>;
        static RECENT: LazyLock<Mutex<Recent>> = LazyLock::new(|| LruCache::new(KEPT_CODES).into());
        let key = (Arc::as_ptr(cell).addr(), wanted);
        let mut recent = RECENT.lock().unwrap_or_else(PoisonError::into_inner);
        recent.get_or_insert_with_key(key, |key| Arc::new(Self::new(cell, &key.1))).clone()
    }

    fn new(cell: &Arc<Cell>, wanted: &[bool]) -> Self {
        let program = &cell.program.for_walking(wanted);
        let mut assembler = Assembler::new(program, cell.real().bytes());
        let states = assembler.leaves(Leaf::State, program.states.len());
        let adjoints = assembler.leaves(Leaf::Adjoint, program.d_states.len());
        let (mut recompute, mut carried) = (Tape::default(), (&program.next[..], &states[..]));
        let previous = program.previous_adjoints();
        if cell.variation.direction == Direction::Backward {
            let (graph, kept) = (&program.graph, &cell.kept.values);
            let mut history =
                graph.needed_beyond(kept, &[&program.outputs[..], &previous].concat());
            history.retain(|x| {
                matches!(graph.node(*x), Node::Leaf(Leaf::State, _)) || kept.contains(x)
            });
            if !history.is_empty() {
                recompute = assembler.tape(&history, carried);
                assembler.give(&history, &recompute.outputs);
            }
            carried = (&previous, &adjoints);
        }
        let step = assembler.tape(&program.outputs, carried);
        Self { states, adjoints, recompute, step, setup: assembler.setup, _cell: cell.clone() }
    }
}
