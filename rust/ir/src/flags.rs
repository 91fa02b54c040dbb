//! Padding and restarts, as selects around a step. No product with 0 could keep a NaN out.

use crate::{Gradient, Graph, Leaf, Node, Op, Program, Type, Value};

const PADDING: u64 = 0;
const FROM_INIT: u64 = 2;

/// The step's flag becomes the last input. With `has_inits`, what each state restarts from becomes
/// one more parameter, with a gradient if the state has an adjoint. Otherwise states restart from 0.
pub fn with_flags(program: &Program, has_inits: bool) -> Program {
    let flag = Node::Leaf(Leaf::Input, program.inputs.len());
    let init = |state| Node::Leaf(Leaf::Param, program.params.len() + state);
    let has_flag = |graph: &mut Graph, expected| {
        let byte = graph.add(flag.clone(), Type::U32);
        let [mask, expected] = [3, expected].map(|bits| graph.add(Node::Constant(bits), Type::U32));
        let low_bits = graph.apply(Op::BitAnd, &[byte, mask]);
        graph.add(Node::Apply(Op::Eq, vec![low_bits, expected]), Type::Bool)
    };

    let mut new = program.rewritten(|Program { graph, .. }, old, node| {
        let ty = program.graph.ty(old);
        let Node::Leaf(Leaf::State, state) = node else { return graph.add(node, ty) };
        let start = if has_inits { graph.add(init(state), ty) } else { graph.zero(ty) };
        let operands = [has_flag(graph, FROM_INIT), start, graph.add(node, ty)];
        graph.apply(Op::Select, &operands)
    });
    new.inputs.push(Type::U32);

    let graph = &mut new.graph;
    let [is_padding, restarts] = [PADDING, FROM_INIT].map(|expected| has_flag(graph, expected));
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
            let value = graph.apply(Op::Select, &[restarts, *value, zero]);
            new.d_params.push(Gradient { of: program.params.len() + *of, value });
        }
        *value = graph.apply(Op::Select, &[restarts, zero, *value]);
        unless_padding(graph, value, Node::Leaf(Leaf::Adjoint, adjoint));
    }
    if has_inits {
        new.params.extend(&program.states);
    }
    new
}
