//! What a cell program's kernel is compiled for, and the order of its arguments.

use jax_ext_core::{DType, Slot};
use jax_ext_ir::{Cell, Direction};

use super::tiling::Tiling;
use super::workload::Workload;
use crate::program::{bit, cuda_type};
use crate::{Pass, Program};

/// A thread's registers at full occupancy, less those for addresses and arithmetic.
const OPERAND_REGISTERS: usize = 96;
/// A step of more instructions has special functions, whose work bounds a short slice.
const CHEAP_COST: usize = 24;

/// Something for each group of a kernel's `Operand`s.
pub struct Groups<T> {
    pub inputs: T,
    pub outputs: T,
    pub params: T,
    pub initial_carries: T,
    pub saved: T,
    /// The adjoints at the last step.
    pub d_final_carries: T,
    /// What the pass carries, once it has taken all steps.
    pub ends: T,
}

impl<T> Groups<T> {
    /// In the order of the arguments, each with the name of the constant that says where it starts.
    pub fn listed(self) -> [(&'static str, T); 7] {
        [
            ("kInputs", self.inputs),
            ("kOutputs", self.outputs),
            ("kParams", self.params),
            ("kInitialCarries", self.initial_carries),
            ("kSaved", self.saved),
            ("kFinalAdjoints", self.d_final_carries),
            ("kEnds", self.ends),
        ]
    }
}

/// What a call itself fixes of a kernel's code. Sizes, strides and direction are run-time values.
pub struct Variant<'a> {
    pub cell: &'a Cell,
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
    /// Every how many steps it writes or reads the states, if it does.
    pub interval: Option<usize>,
    pub batch_axes: usize,
}

impl Variant<'_> {
    pub fn pass(&self) -> Pass {
        match self.cell.variation.direction {
            Direction::Forward => Pass::Forward,
            Direction::Backward => Pass::Backward,
        }
    }

    pub fn kernel(&self) -> String {
        format!("scan_{}", self.pass().name())
    }

    /// The pointers to shares that end its `Arguments`. C++ has no empty arrays.
    pub fn share_pointers(&self) -> usize {
        self.cell.program.d_params.len().max(1)
    }

    pub fn argument_bytes(&self) -> usize {
        let operands: usize = self.counts().listed().iter().map(|(_, count)| count).sum();
        8 * (6 + self.batch_axes + operands * (2 + self.batch_axes) + self.share_pointers())
    }

    /// Whether a forward pass that must walk spends much of each step on its outputs alone.
    fn looks_ahead(&self) -> bool {
        let for_outputs = self.cell.cost() - self.cell.cost_of(&self.cell.program.next);
        self.pass() == Pass::Forward
            && self.cell.composition.is_err()
            && for_outputs >= CHEAP_COST / 2
    }

    fn counts(&self) -> Groups<usize> {
        let program = &self.cell.program;
        Groups {
            inputs: self.inputs.len(),
            outputs: self.outputs.len(),
            params: program.params.len(),
            initial_carries: program.states.len(),
            saved: self.interval.map_or(0, |_| program.states.len()),
            d_final_carries: program.d_states.len(),
            ends: self.cell.carried().len(),
        }
    }

    /// This variant's work on `sequences` rows times channels, given all the scratch it wants.
    pub fn workload(&self, sequences: usize, steps: usize, widest_access: usize) -> Workload {
        let (program, backward) = (&self.cell.program, self.pass() == Pass::Backward);
        let sizes = |shared| {
            self.inputs.iter().filter(move |x| (x.pitch == 0) == shared).map(|x| x.dtype.size())
        };
        // A slice that is walked twice holds its states as it does its inputs.
        let history =
            program.states.iter().map(|ty| ty.bytes()).filter(|_| backward || self.looks_ahead());
        let streams = || self.inputs.iter().chain(&self.outputs).filter(|slot| slot.pitch != 0);
        // Slices start where states are saved, so that both passes walk from the same ones.
        let shortest = self.interval.unwrap_or(1);
        let unspilled = if program.states.len() > 1 { 16 } else { 32 };
        let longest = self.cell.longest_slice().min(unspilled).max(shortest);
        let longest = if backward { shortest } else { longest };
        let mut work = Workload {
            pass: self.pass(),
            map_size: self.cell.map_size(),
            carry_size: self.cell.carried().len(),
            slice_steps: shortest..=longest,
            is_heavy: false,
            is_gated: self.cell.cost() > CHEAP_COST * (1 + usize::from(backward)),
            sequences,
            steps,
            step_stride: sequences,
            data_bytes: streams().map(|slot| slot.dtype.size()).max().unwrap_or(4).max(2),
            state_bytes: self.cell.real().bytes(),
            widest_access: if streams().any(|slot| slot.pitch > 1) {
                1
            } else {
                widest_access.min(4)
            },
            channel_loads: sizes(false).chain(history).collect(),
            step_loads: sizes(true).collect(),
            param_gradients: 0,
            summed_rows: 1,
            scratch_values: usize::MAX,
        };
        let per_channel = (program.params.len() + program.d_params.len() + 2 * work.carry_size)
            * work.state_bytes
            / 4;
        let fits = |work: &Workload, width| {
            shortest * work.step_registers(width) + width * per_channel <= OPERAND_REGISTERS
        };
        while work.widest_access > 1 && !fits(&work, work.widest_access) {
            work.widest_access /= 2;
        }
        Workload { is_heavy: !fits(&work, 1), ..work }
    }

    pub fn program(&self, tiling: Tiling) -> Program {
        let backward = self.pass() == Pass::Backward;
        let real = cuda_type(DType::holding(self.cell.real()));
        let mut defines = vec![
            ("DATA", real.clone()),
            ("STATE", real),
            ("BACKWARD", bit(backward)),
            ("LOOKS_AHEAD", bit(self.looks_ahead())),
            ("INTERVAL", self.interval.unwrap_or(0).to_string()),
            ("MAP_SIZE", self.cell.map_size().unwrap_or(0).to_string()),
            ("BATCH_AXES", self.batch_axes.to_string()),
            ("ARGUMENT_BYTES", self.argument_bytes().to_string()),
        ];
        defines.extend(Tiling { keeps_gates: false, ..tiling }.defines());
        let generated = vec![
            ("generated/cell.cuh", self.cell.cuda()),
            ("generated/call.cuh", self.header().into()),
        ];
        Program {
            file: if backward { "scan/backward.cu" } else { "scan/forward.cu" },
            defines,
            generated,
        }
    }

    fn header(&self) -> String {
        let mut header = String::new();
        for (name, slots) in [("InputStreams", &self.inputs), ("OutputStreams", &self.outputs)] {
            let stream = |slot: &Slot| format!("Stream<{}, {}>", cuda_type(slot.dtype), slot.pitch);
            header += &format!(
                "using {name} = Tuple<{}>;\n",
                slots.iter().map(stream).collect::<Vec<_>>().join(", ")
            );
        }
        let mut start = 0;
        for (name, count) in self.counts().listed() {
            header += &format!("constexpr int {name} = {start};\n");
            start += count;
        }
        header
            + &format!("constexpr int kOperands = {start}, kShares = {};\n", self.share_pointers())
    }
}
