//! Programs for the tests of this crate and of the back ends.

use crate::{Op, Type};

/// `h' = max(u·h + x, 0)`.
pub const CLAMPED: &str = "v0 = state f32\nv1 = param f32\nv2 = input f32\nv3 = mul f32 v1 v0
v4 = add f32 v3 v2\nv5 = constant f32 0\nv6 = max f32 v4 v5\nnext v6\noutput v6";

/// `h' = m·max(σ(x)·h + x, 0) + (1 - m)·h`, with a bool m.
pub const GATED: &str = "v0 = state f32\nv1 = input f32\nv2 = input bool\nv3 = logistic f32 v1
v4 = mul f32 v3 v0\nv5 = add f32 v4 v1\nv6 = constant f32 0\nv7 = max f32 v5 v6\nv8 = convert f32 v2
v9 = constant f32 3f800000\nv10 = sub f32 v9 v8\nv11 = mul f32 v8 v7\nv12 = mul f32 v10 v0
v13 = add f32 v11 v12\nnext v13\noutput v13";

/// A second-order filter: `(y, z)' = (x + a·y - z, y)`.
pub const FILTER: &str = "v0 = state f32\nv1 = state f32\nv2 = param f32\nv3 = input f32
v4 = mul f32 v2 v0\nv5 = add f32 v3 v4\nv6 = sub f32 v5 v1\nnext v6\nnext v0\noutput v6";

/// `h' = tanh(h + x)`, whose output costs more than its state.
pub const READ_OUT: &str = "v0 = state f32\nv1 = input f32\nv2 = add f32 v0 v1\nv3 = tanh f32 v2
v4 = exp f32 v3\nv5 = div f32 v1 v4\nv6 = sin f32 v5\nnext v3\noutput v6";

/// The backward pass of `h' = tanh(u·h + x)`, beside a counter.
pub const PULL_BACK: &str = "v0 = state f32\nv1 = state i32\nv2 = param f32\nv3 = input f32
v4 = input f32\nv5 = adjoint f32 v0\nv6 = mul f32 v2 v0\nv7 = add f32 v6 v3\nv8 = tanh f32 v7
v9 = constant i32 1\nv10 = add i32 v1 v9\nv11 = add f32 v5 v4\nv12 = mul f32 v8 v8
v13 = mul f32 v12 v11\nv14 = sub f32 v11 v13\nv15 = mul f32 v14 v2\nv16 = mul f32 v14 v0
next v8\nnext v10\noutput v14\nd_state v0 v15\nd_param v2 v16";

/// Has a state and an input of each type, and folds every operation on every type into the states.
pub fn every_operation() -> String {
    let types = Type::ALL;
    let leaves = ["state", "input"]
        .iter()
        .flat_map(|x| types.iter().map(move |ty| format!("{x} {}", ty.name())));
    let mut definitions: Vec<String> = leaves.collect();
    let mut states: Vec<usize> = (0..types.len()).collect();
    for &op in Op::ALL {
        for (to, from) in (0..types.len()).flat_map(|to| (0..types.len()).map(move |x| (to, x))) {
            let (own, input) = (states[from], types.len() + from);
            let forms = [
                vec![(from, own)],
                vec![(from, own), (from, input)],
                vec![(from, own); 3],
                vec![(0, states[0]), (from, own), (from, input)],
            ];
            let fits = |form: &&Vec<(usize, usize)>| {
                op.accepts(types[to], &form.iter().map(|&(ty, _)| types[ty]).collect::<Vec<_>>())
            };
            let Some(form) = forms.iter().find(fits) else { continue };
            let operands: String = form.iter().map(|(_, value)| format!(" v{value}")).collect();
            let (ty, result) = (types[to].name(), definitions.len());
            let join = if types[to].is_float() { Op::Add } else { Op::BitXor }.name();
            definitions.push(format!("{} {ty}{operands}", op.name()));
            definitions.push(format!("{join} {ty} v{result} v{}", states[to]));
            states[to] = result + 1;
        }
    }
    let definitions = definitions.iter().enumerate().map(|(n, text)| format!("v{n} = {text}\n"));
    definitions
        .chain(states.iter().map(|state| format!("next v{state}\noutput v{state}\n")))
        .collect()
}
