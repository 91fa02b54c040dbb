//! Padding and restarts, as selects around a step. No product with 0 could keep a NaN out.

use crate::{Direction, Gradient, Graph, Leaf, Node, Op, Program, Type, Value, Variation};

const LOW_BITS: u64 = 3;
const PADDING: u64 = 0;
const FROM_INIT: u64 = 2;

/// The bits of a step's flag that send it to its entry in the tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// It starts a segment, from its entry.
    Starts = 4,
    /// It ends one, whose state goes to its entry.
    Ends = 8,
    /// It starts one, and a backward pass writes that start's gradient.
    GivesGradient = 16,
}

/// The step's flag becomes one more input. With inits, what each state restarts from becomes one more
/// parameter, with a gradient if the state has an adjoint. Otherwise states restart from 0.
///
/// With tables, more inputs follow: each state's start, then the cotangent of each adjoint's end. So
/// do more outputs: each state's end, or in a backward pass the cotangent of each adjoint's start.
pub fn with_flags(program: &Program, variation: Variation) -> Program {
    let Variation { direction, has_inits, has_tables, .. } = variation;
    let input = |index| Node::Leaf(Leaf::Input, program.inputs.len() + index);
    let init = |state| Node::Leaf(Leaf::Param, program.params.len() + state);
    let has_bits = |graph: &mut Graph, mask, expected| {
        let flag = graph.add(input(0), Type::U32);
        let [mask, expected] = [mask, expected].map(|x| graph.add(Node::Constant(x), Type::U32));
        let bits = graph.apply(Op::BitAnd, &[flag, mask]);
        graph.add(Node::Apply(Op::Eq, vec![bits, expected]), Type::Bool)
    };
    let unless_marked = |graph: &mut Graph, value, mark: Mark, otherwise: Node| {
        if !has_tables {
            return value;
        }
        let otherwise = graph.add(otherwise, graph.ty(value));
        let is_marked = has_bits(graph, mark as u64, mark as u64);
        graph.apply(Op::Select, &[is_marked, otherwise, value])
    };

    let mut new = program.rewritten(|Program { graph, .. }, old, node| {
        let ty = program.graph.ty(old);
        match node {
            Node::Leaf(Leaf::State, state) => {
                let start = if has_inits { graph.add(init(state), ty) } else { graph.zero(ty) };
                let start = unless_marked(graph, start, Mark::Starts, input(1 + state));
                let operands = [has_bits(graph, LOW_BITS, FROM_INIT), start, graph.add(node, ty)];
                graph.apply(Op::Select, &operands)
            }
            Node::Leaf(Leaf::Adjoint, adjoint) => {
                let carried = graph.add(node, ty);
                unless_marked(graph, carried, Mark::Ends, input(1 + program.states.len() + adjoint))
            }
            _ => graph.add(node, ty),
        }
    });
    new.inputs.push(Type::U32);
    let written = match direction {
        Direction::Forward => new.next.clone(),
        Direction::Backward => new.previous_adjoints(),
    };

    let graph = &mut new.graph;
    let [is_padding, restarts] = [PADDING, FROM_INIT].map(|bits| has_bits(graph, LOW_BITS, bits));
    let unless_padding = |graph: &mut Graph, value: &mut Value, otherwise: Node| {
        let otherwise = graph.add(otherwise, graph.ty(*value));
        *value = graph.apply(Op::Select, &[is_padding, otherwise, *value]);
    };
    for (state, next) in new.next.iter_mut().enumerate() {
        unless_padding(graph, next, Node::Leaf(Leaf::State, state));
    }
    for value in new.outputs.iter_mut().chain(new.d_params.iter_mut().map(|d| &mut d.value)) {
        unless_padding(graph, value, Node::Constant(0));
    }
    for (adjoint, Gradient { of, value }) in new.d_states.iter_mut().enumerate() {
        let zero = graph.zero(graph.ty(*value));
        if has_inits {
            let own = unless_marked(graph, *value, Mark::Starts, Node::Constant(0));
            let value = graph.apply(Op::Select, &[restarts, own, zero]);
            new.d_params.push(Gradient { of: program.params.len() + *of, value });
        }
        *value = graph.apply(Op::Select, &[restarts, zero, *value]);
        unless_padding(graph, value, Node::Leaf(Leaf::Adjoint, adjoint));
    }
    if has_inits {
        new.params.extend(&program.states);
    }
    if has_tables {
        new.inputs.extend(&program.states);
        new.inputs.extend(program.d_states.iter().map(|gradient| program.states[gradient.of]));
        new.outputs.extend(written);
    }
    new
}
