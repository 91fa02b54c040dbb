//! Recognises `m·a + (1 - m)·b` with a bool `m`. For finite numbers, that is a select.

use crate::{Graph, Node, Op, Type, Value};

/// The operands of that select.
pub fn as_select(graph: &Graph, value: Value) -> Option<[Value; 3]> {
    let product = |term| match graph.node(term) {
        Node::Apply(Op::Mul, factors) => switched(graph, factors),
        _ => None,
    };
    let terms = match graph.node(value) {
        Node::Apply(Op::Add, terms) => [product(terms[0])?, product(terms[1])?],
        Node::Apply(Op::Fma, parts) => [switched(graph, &parts[..2])?, product(parts[2])?],
        _ => return None,
    };
    let [chosen, other] = [true, false].map(|when| terms.iter().find(|term| term.when == when));
    let (chosen, other) = (chosen?, other?);
    (chosen.switch == other.switch).then_some([chosen.switch, chosen.value, other.value])
}

/// A term that is `value` when the bool `switch` is `when`, and otherwise 0.
struct Switched {
    switch: Value,
    when: bool,
    value: Value,
}

fn switched(graph: &Graph, factors: &[Value]) -> Option<Switched> {
    [0, 1].into_iter().find_map(|side| {
        let (switch, when) = as_weight(graph, factors[side])?;
        Some(Switched { switch, when, value: factors[1 - side] })
    })
}

/// If it is `m` or `1 - m`: the bool, and what that is when this is 1.
pub fn as_weight(graph: &Graph, value: Value) -> Option<(Value, bool)> {
    let bool_in = |weight| match graph.node(weight) {
        Node::Apply(Op::Convert, from) if graph.ty(from[0]) == Type::Bool => Some(from[0]),
        _ => None,
    };
    match graph.node(value) {
        Node::Apply(Op::Sub, x) if *graph.node(x[0]) == Node::one(graph.ty(value)) => {
            Some((bool_in(x[1])?, false))
        }
        _ => Some((bool_in(value)?, true)),
    }
}
