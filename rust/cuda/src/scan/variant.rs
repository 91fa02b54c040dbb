//! What a cell program's kernel is compiled for, and the work that it has.

use jax_ext_core::scan::{ByChannel, Scan};
use jax_ext_core::{DType, Slot};
use jax_ext_ir::{Cell, Direction, Leaf, Node, Value};

use super::streams::Streams;
use super::tiling::Tiling;
use super::workload::Workload;
use crate::program::{bit, cuda_type};
use crate::{Address, Pass, Program};

/// A step of more instructions has special functions, whose work bounds a short slice.
const CHEAP_COST: usize = 24;
/// A walk that saves this many instructions repays the narrower accesses that make room to keep values.
const WORTH_NARROWING: usize = 16;

/// What a call itself fixes of a kernel's code. Sizes, strides and direction are run-time values.
pub struct Variant<'a> {
    pub cell: &'a Cell,
    pub streams: &'a Streams,
    /// Every how many steps it writes or reads the states, if it does.
    pub interval: Option<usize>,
    /// The values from one channel's share in a gradient to the next channel's.
    pub share_pitch: usize,
}

impl Variant<'_> {
    fn pass(&self) -> Pass {
        match self.cell.variation.direction {
            Direction::Forward => Pass::Forward,
            Direction::Backward => Pass::Backward,
        }
    }

    pub fn kernel(&self) -> String {
        format!("scan_{}", self.pass().name())
    }

    /// Whether a forward pass that must walk spends much of each step on its outputs alone.
    fn looks_ahead(&self) -> bool {
        let program = &self.cell.program;
        let for_outputs =
            program.graph.cost_of(&program.roots()) - program.graph.cost_of(&program.next);
        self.pass() == Pass::Forward
            && self.cell.composition.is_err()
            && for_outputs >= CHEAP_COST / 2
    }

    /// Beside special functions, checks cost little and a second path is slow to compile. But those
    /// for tables are branches, which keep a slice's steps from overlapping.
    fn has_plain_path(&self) -> bool {
        self.cell.variation.has_tables || self.cell.cost() <= CHEAP_COST && !self.looks_ahead()
    }

    pub fn workload(
        &self,
        scan: &Scan<Address, Address>,
        d_params: &ByChannel<Address>,
        widest_access: usize,
    ) -> Workload {
        let (program, frame) = (&self.cell.program, &scan.frame);
        let (inputs, backward) = (self.streams.inputs.slots(), self.pass() == Pass::Backward);
        let recomputes = backward && self.interval.is_some();
        let sizes = |shared| {
            inputs.clone().filter(move |slot| (slot.pitch == 0) == shared).map(|x| x.dtype.size())
        };
        // A slice that is walked twice holds its states as it does its inputs.
        let states = program.states.iter().map(|ty| ty.bytes());
        let history = states.filter(|_| recomputes || self.looks_ahead());
        let data = inputs.clone().chain(self.streams.outputs.slots()).filter(|x| x.pitch != 0);
        // Slices start where states are saved, so that both passes walk from the same ones.
        let shortest = self.interval.unwrap_or(1);
        let unspilled = if program.states.len() > 1 { 16 } else { 32 };
        let longest = self.cell.longest_slice().min(unspilled).max(shortest);
        let is_strided = data.clone().any(|slot| slot.pitch > 1);
        let wanted = d_params.iter().flatten();
        let sums_all_rows = wanted.clone().any(|d_param| d_param.size() == frame.channels());
        let held = program.params.len() + program.d_params.len() + 2 * self.cell.carried().len();
        Workload {
            pass: self.pass(),
            map_size: self.cell.map_size(),
            carry_size: self.cell.carried().len(),
            slice_steps: shortest..=if recomputes { shortest } else { longest },
            recomputes,
            is_costly: self.cell.cost() > CHEAP_COST * (1 + usize::from(recomputes)),
            has_tables: self.cell.variation.has_tables,
            sequences: frame.rows() * frame.channels(),
            steps: frame.steps(),
            step_stride: frame.shape[frame.time_axis + 1..].iter().product(),
            data_bytes: data.map(|slot| slot.dtype.size()).max().unwrap_or(4).max(2),
            state_bytes: self.cell.real().bytes(),
            widest_access: if is_strided { 1 } else { widest_access.min(4) },
            channel_loads: sizes(false).chain(history).collect(),
            step_loads: sizes(true).collect(),
            kept_loads: self.kept_loads(),
            must_keep: self.cell.kept.saving >= WORTH_NARROWING,
            held_registers: held * self.cell.real().bytes() / 4,
            channels: frame.channels(),
            param_gradients: wanted.map(|d_param| d_param.dtype.parts()).sum(),
            summed_rows: if sums_all_rows { frame.rows().max(1) } else { 1 },
            scratch_values: scan.scratch.bytes() / self.cell.real().bytes(),
        }
    }

    /// The bytes of each value that a slice holds for a step and a channel, if it keeps any.
    fn kept_loads(&self) -> Option<Vec<usize>> {
        let (Cell { program, kept, .. }, graph) = (self.cell, &self.cell.program.graph);
        let slots: Vec<_> = self.streams.inputs.slots().flat_map(Slot::parts).collect();
        let bytes = |&value: &Value| match *graph.node(value) {
            Node::Leaf(Leaf::Input, at) => {
                slots.get(at).filter(|slot| slot.pitch != 0).map(|slot| slot.dtype.size())
            }
            // The next step's state is the same register.
            _ if self.pass() == Pass::Backward && program.next.contains(&value) => None,
            _ => Some(graph.ty(value).bytes()),
        };
        let loads = kept.values.iter().chain(&kept.leaves).filter_map(bytes);
        (!kept.values.is_empty()).then(|| loads.collect())
    }

    pub fn program(&self, work: &Workload, tiling: Tiling) -> Program {
        let backward = self.pass() == Pass::Backward;
        let mut defines = vec![
            ("STATE", cuda_type(DType::holding(self.cell.real()))),
            ("BACKWARD", bit(backward)),
            ("LOOKS_AHEAD", bit(self.looks_ahead())),
            ("HAS_FLAGS", bit(self.cell.variation.has_flags)),
            ("HAS_TABLES", bit(self.cell.variation.has_tables)),
            ("HAS_PLAIN_PATH", bit(self.has_plain_path())),
            ("INTERVAL", self.interval.unwrap_or(0).to_string()),
            ("MAP_SIZE", self.cell.map_size().unwrap_or(0).to_string()),
            ("CARRY_SIZE", work.carry_size.to_string()),
            ("SHARE_PITCH", self.share_pitch.to_string()),
        ];
        defines.extend(tiling.defines(work));
        Program {
            file: if backward { "scan/backward.cu" } else { "scan/forward.cu" },
            defines,
            generated: vec![
                ("generated/cell.cuh", self.cell.cuda()),
                ("generated/streams.cuh", self.streams.header().into()),
            ],
            fuses_products: false,
        }
    }
}
