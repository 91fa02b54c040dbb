//! Takes a cotangent out of a difference: `g·x - g·h` becomes `g·(x - h)`.
//!
//! That is the gradient of a gate which blends x and h. On steady input the two are nearly equal, and
//! the rounding of the products would be all that is left.

use crate::{Graph, Node, Op, Program, Value};

/// For a backward pass. Its next states stay as the forward pass has them.
pub fn factored(program: &Program) -> Program {
    let mut is_fixed = program.graph.table(false);
    program.graph.needed_for(&program.next).into_iter().for_each(|value| is_fixed[value] = true);
    program.rewritten(|Program { graph, .. }, old, node| {
        let ty = program.graph.ty(old);
        let products = as_difference(graph, &node).filter(|_| !is_fixed[old] && ty.is_float());
        let Some([cotangent, left, right]) = products.and_then(|x| common_factor(graph, x)) else {
            return graph.add(node, ty);
        };
        let difference = graph.apply(Op::Sub, &[left, right]);
        graph.apply(Op::Mul, &[cotangent, difference])
    })
}

fn as_difference(graph: &Graph, node: &Node) -> Option<[Value; 2]> {
    match node {
        Node::Apply(Op::Sub, terms) => Some([terms[0], terms[1]]),
        Node::Apply(Op::Add, terms) => {
            [0, 1].into_iter().find_map(|side| match graph.node(terms[side]) {
                Node::Apply(Op::Neg, negated) => Some([terms[1 - side], negated[0]]),
                _ => None,
            })
        }
        _ => None,
    }
}

/// That of two products, and then what else each has.
fn common_factor(graph: &Graph, products: [Value; 2]) -> Option<[Value; 3]> {
    let [Node::Apply(Op::Mul, left), Node::Apply(Op::Mul, right)] = products.map(|x| graph.node(x))
    else {
        return None;
    };
    let mut sides = [(0, 0), (0, 1), (1, 0), (1, 1)].into_iter();
    let (one, other) = sides.find(|&(one, other)| left[one] == right[other])?;
    Some([left[one], left[1 - one], right[1 - other]])
}
