//! The cells of version 1. They are frozen: stored programs depend on these formulas.

use super::notation::Term;
use crate::{InvalidCall, invalid};

/// How a cell is called, and what it computes.
#[derive(Clone, Copy)]
pub struct Frozen {
    name: &'static str,
    /// Each with its number of blocks.
    pub inputs: &'static [(&'static str, usize)],
    /// How many of those a backward pass gets, unless the mask is a float. Then it gets all.
    pub backward_inputs: usize,
    pub params: &'static [&'static str],
    pub takes_mask: bool,
    pub takes_complex: bool,
    pub reads_flags: bool,
    pub formulas: for<'a> fn(&Step<'a>) -> Results<'a>,
}

/// What formulas read. Whatever a pass lacks stands in as the previous state, and is dead code.
pub struct Step<'a> {
    pub inputs: Vec<Term<'a>>,
    pub params: Vec<Term<'a>>,
    pub mask: Option<Term<'a>>,
    pub mask_is_float: bool,
    /// A condition.
    pub is_fresh: Option<Term<'a>>,
    pub previous: Term<'a>,
    /// The next state, which a backward pass is given.
    pub saved: Option<Term<'a>>,
    pub d_state: Term<'a>,
    pub d_output: Term<'a>,
}

pub struct Results<'a> {
    pub next: Term<'a>,
    pub output: Term<'a>,
    pub d_previous: Term<'a>,
    pub d_inputs: Vec<Term<'a>>,
    pub d_params: Vec<Term<'a>>,
}

const fn cell(
    name: &'static str,
    inputs: &'static [(&'static str, usize)],
    formulas: for<'a> fn(&Step<'a>) -> Results<'a>,
) -> Frozen {
    Frozen {
        name,
        inputs,
        backward_inputs: inputs.len(),
        params: &[],
        takes_mask: false,
        takes_complex: false,
        reads_flags: false,
        formulas,
    }
}

const INDRNN: Frozen = Frozen {
    backward_inputs: 0,
    params: &["u", "bias"],
    takes_mask: true,
    ..cell("indrnn_relu", &[("x", 1)], |step| indrnn(step, Activation::Relu))
};
const SRU: Frozen = Frozen {
    params: &["v_f", "v_r", "bias_f", "bias_r"],
    ..cell("sru_identity", &[("gates", 3), ("skip", 1)], |step| sru(step, Activation::Identity))
};
const LINEAR: Frozen = Frozen {
    backward_inputs: 1,
    takes_complex: true,
    ..cell("linear_scan", &[("a", 1), ("b", 1)], linear)
};
const CELLS: [Frozen; 12] = [
    INDRNN,
    Frozen { name: "indrnn_tanh", formulas: |step| indrnn(step, Activation::Tanh), ..INDRNN },
    LINEAR,
    Frozen {
        name: "constant_scan",
        inputs: &[("b", 1)],
        backward_inputs: 0,
        params: &["a"],
        ..LINEAR
    },
    cell("forget_mult", &[("x", 1), ("f", 1)], forget_mult),
    Frozen { takes_mask: true, ..cell("qrnn_fo_pool", &[("gates", 3)], qrnn) },
    Frozen { takes_mask: true, ..cell("qrnn_f_pool", &[("gates", 2)], qrnn) },
    SRU,
    Frozen { name: "sru_tanh", formulas: |step| sru(step, Activation::Tanh), ..SRU },
    cell("min_gru", &[("gates", 2)], |step| min_gru(step, false)),
    cell("min_gru_positive", &[("gates", 2)], |step| min_gru(step, true)),
    Frozen {
        params: &["rate"],
        reads_flags: true,
        ..cell("rg_lru", &[("x", 1), ("gates", 2)], rg_lru)
    },
];

pub fn named(name: &str) -> Result<Frozen, InvalidCall> {
    let unknown = || invalid!("cell must be one of {:?}, got {name:?}", CELLS.map(|x| x.name));
    CELLS.into_iter().find(|cell| cell.name == name).ok_or_else(unknown)
}

#[derive(Clone, Copy)]
enum Activation {
    Identity,
    Relu,
    Tanh,
}

impl Activation {
    fn of(self, z: Term<'_>) -> Term<'_> {
        match self {
            Self::Identity => z,
            Self::Relu => z.apply("max", &[z.number(0.0)]),
            Self::Tanh => z.apply("tanh", &[]),
        }
    }

    fn pull_back<'a>(self, value: Term<'a>, d: Term<'a>) -> Term<'a> {
        let zero = d.number(0.0);
        match self {
            Self::Identity => d,
            Self::Relu => select(zero.apply("lt", &[value]), d, zero),
            Self::Tanh => (1.0 - value * value) * d,
        }
    }
}

fn select<'a>(holds: Term<'a>, chosen: Term<'a>, other: Term<'a>) -> Term<'a> {
    holds.apply("select", &[chosen, other])
}

fn sigmoid(z: Term<'_>) -> Term<'_> {
    z.apply("logistic", &[])
}

fn exposing<'a>(next: Term<'a>, d_previous: Term<'a>, d_inputs: &[Term<'a>]) -> Results<'a> {
    Results { next, output: next, d_previous, d_inputs: d_inputs.into(), d_params: Vec::new() }
}

fn indrnn<'a>(step: &Step<'a>, activation: Activation) -> Results<'a> {
    let (h, u, d) = (step.previous, step.params[0], step.d_state + step.d_output);
    let candidate = activation.of(u.times_plus(h, step.inputs[0] + step.params[1]));
    // Under a bool mask the state is the candidate wherever the candidate counts.
    let value = step.saved.filter(|_| !step.mask_is_float).unwrap_or(candidate);
    let d_z = activation.pull_back(value, step.mask.map_or(d, |mask| mask * d));
    let (next, d_previous) = step.mask.map_or((candidate, u * d_z), |mask| {
        ((1.0 - mask).times_plus(h, mask * candidate), u * d_z + (1.0 - mask) * d)
    });
    Results { d_params: vec![d_z * h, d_z], ..exposing(next, d_previous, &[d_z]) }
}

fn linear<'a>(step: &Step<'a>) -> Results<'a> {
    let [a, b] = [0, 1].map(|at| [&step.params[..], &step.inputs].concat()[at]);
    let d = step.d_state + step.d_output;
    let gradients = [d * step.previous, d];
    let (d_params, d_inputs) = gradients.split_at(step.params.len());
    let results = exposing(a.times_plus(step.previous, b), a * d, d_inputs);
    Results { d_params: d_params.into(), ..results }
}

/// `h' = take·value + (1 - take)·h`, with the gradients of `value` and `take`.
fn blend<'a>(h: Term<'a>, value: Term<'a>, take: Term<'a>, d: Term<'a>) -> Results<'a> {
    let keep = 1.0 - take;
    exposing(keep.times_plus(h, take * value), keep * d, &[take * d, (value - h) * d])
}

fn forget_mult<'a>(step: &Step<'a>) -> Results<'a> {
    blend(step.previous, step.inputs[0], step.inputs[1], step.d_state + step.d_output)
}

fn qrnn<'a>(step: &Step<'a>) -> Results<'a> {
    let (z, f) = (Activation::Tanh.of(step.inputs[0]), sigmoid(step.inputs[1]));
    let (take, gate) = (step.mask.map_or(f, |mask| mask * f), step.inputs.get(2).copied());
    let gate = gate.map(sigmoid);
    let d = step.d_state + gate.map_or(step.d_output, |gate| gate * step.d_output);
    let mut results = blend(step.previous, z, take, d);
    results.d_inputs[0] = Activation::Tanh.pull_back(z, results.d_inputs[0]);
    results.d_inputs[1] = take * (1.0 - f) * results.d_inputs[1];
    if let Some(gate) = gate {
        let state = step.saved.unwrap_or(results.next);
        results.output = gate * state;
        results.d_inputs.push(gate * (1.0 - gate) * state * step.d_output);
    }
    results
}

fn sru<'a>(step: &Step<'a>, activation: Activation) -> Results<'a> {
    let [z, f, r, skip] = [0, 1, 2, 3].map(|at| step.inputs[at]);
    let [v_f, v_r, bias_f, bias_r] = [0, 1, 2, 3].map(|at| step.params[at]);
    let (c, d_output) = (step.previous, step.d_output);
    let take = sigmoid(v_f.times_plus(c, f + bias_f).apply("neg", &[]));
    let reset = sigmoid(v_r.times_plus(c, r + bias_r));
    let next = (1.0 - take).times_plus(c, take * z);
    let value = activation.of(step.saved.unwrap_or(next));
    let d = step.d_state + activation.pull_back(value, reset * d_output);
    let d_f = take * (1.0 - take) * (c - z) * d;
    let d_r = reset * (1.0 - reset) * (value - skip) * d_output;
    Results {
        next,
        output: reset * value + (1.0 - reset) * skip,
        d_previous: (1.0 - take) * d + v_f * d_f + v_r * d_r,
        d_inputs: vec![take * d, d_f, d_r, (1.0 - reset) * d_output],
        d_params: vec![d_f * c, d_r * c, d_f, d_r],
    }
}

fn min_gru<'a>(step: &Step<'a>, is_positive: bool) -> Results<'a> {
    let (z, take) = (step.inputs[0], sigmoid(step.inputs[1]));
    let (is_high, low) = (z.number(0.0).apply("le", &[z]), sigmoid(z));
    let value = if is_positive { select(is_high, z + z.number(0.5), low) } else { z };
    let mut results = blend(step.previous, value, take, step.d_state + step.d_output);
    let [d_value, d_take] = [0, 1].map(|at| results.d_inputs[at]);
    if is_positive {
        results.d_inputs[0] = select(is_high, d_value, low * (1.0 - low) * d_value);
    }
    results.d_inputs[1] = take * (1.0 - take) * d_take;
    results
}

fn rg_lru<'a>(step: &Step<'a>) -> Results<'a> {
    /// Below it, the square root's derivative is capped.
    const LEAST_ROOT: f64 = 0.5e-3;
    let (x, r, i) = (step.inputs[0], sigmoid(step.inputs[1]), sigmoid(step.inputs[2]));
    let (h, rate, d) = (step.previous, step.params[0], step.d_state + step.d_output);
    let unless_fresh =
        |usual, fresh| step.is_fresh.map_or(usual, |holds| select(holds, x.number(fresh), usual));
    let log_a = (rate * r).apply("neg", &[]);
    let a = log_a.apply("exp", &[]);
    let root = (log_a + log_a).apply("expm1", &[]).apply("neg", &[]).apply("sqrt", &[]);
    let scale = unless_fresh(root, 1.0);
    let through_root = (a * i * x).apply("div", &[root.apply("max", &[x.number(LEAST_ROOT)])]);
    let (d_x, d_rate) = (scale * i * d, r * a * (unless_fresh(through_root, 0.0) - h) * d);
    let d_inputs = [d_x, rate * (1.0 - r) * d_rate, (1.0 - i) * x * d_x];
    Results { d_params: vec![d_rate], ..exposing(a.times_plus(h, scale * i * x), a * d, &d_inputs) }
}
