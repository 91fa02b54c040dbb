//! Chooses what a back end keeps of a step that it walks more than once.
//!
//! A pass may recompute a step's states, compose it into a map, and then run it. Its special
//! functions are worth computing only once, if they do not wait for what the pass carries. The
//! fewest values that make this possible are a minimum cut of the graph.

use pathfinding::directed::edmonds_karp::edmonds_karp_sparse;

use crate::graph::ByValue;
use crate::{Graph, Leaf, Node, Program, Type, Value};

/// With more special functions than this, what they give could not stay in registers.
const MAX_SHARED: usize = 16;
const UNCUTTABLE: i32 = 1 << 20;

/// The values from which the rest of a step is cheap, or is needed only once.
#[derive(Clone, Debug, Default)]
pub struct Kept {
    /// Those that are computed.
    pub values: Vec<Value>,
    /// The inputs and states that are still read.
    pub leaves: Vec<Value>,
    /// About how many instructions a walk then saves.
    pub saving: usize,
}

/// A value is an edge from its `Before` to its `After`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Vertex {
    Source,
    Before(usize),
    After(usize),
    Sink,
}

impl Kept {
    /// `carried` is what the pass hands on, as leaves of this `kind`. The walks compute `roots`.
    pub(crate) fn of(program: &Program, kind: Leaf, carried: &[Value], roots: &[Value]) -> Self {
        let (graph, is_early) = (&program.graph, early_values(&program.graph, kind));
        let mut shared = graph.needed_for(&[&program.next, carried].concat());
        shared.retain(|&value| is_early[value] && graph.node(value).cost() > 1);
        if !(1..=MAX_SHARED).contains(&shared.len()) {
            return Self::default();
        }
        let mut values = minimum_cut(graph, &is_early, &shared, roots);
        let is_leaf = |value: &mut Value| matches!(graph.node(*value), Node::Leaf(..));
        let leaves = values.extract_if(.., is_leaf).collect();
        Self { values, leaves, saving: shared.iter().map(|&x| graph.node(x).cost()).sum() }
    }
}

/// Those that change from step to step without waiting. Bools and flags take next to no room.
fn early_values(graph: &Graph, carried: Leaf) -> ByValue<bool> {
    let waits = graph.dependents(&[carried]);
    graph.derive(|value, is_early| match graph.node(value) {
        _ if waits[value] => false,
        Node::Leaf(Leaf::Input, _) => !matches!(graph.ty(value), Type::Bool | Type::U32),
        Node::Leaf(kind, _) => *kind == Leaf::State,
        node => node.operands().iter().any(|&operand| is_early[operand]),
    })
}

/// Of the smallest sets that part the leaves and `shared` from the roots, the earliest.
fn minimum_cut(
    graph: &Graph,
    is_early: &ByValue<bool>,
    shared: &[Value],
    roots: &[Value],
) -> Vec<Value> {
    use Vertex::*;
    let (mut vertices, mut edges) = (vec![Source, Sink], Vec::new());
    let mut link = |from: Value, to| {
        edges.extend(is_early[from].then_some(((After(from.0), to), UNCUTTABLE)));
    };
    let needed = graph.needed_for(roots);
    roots.iter().for_each(|&root| link(root, Sink));
    for &value in &needed {
        let user = if is_early[value] { Before(value.0) } else { Sink };
        graph.node(value).operands().iter().for_each(|&operand| link(operand, user));
    }
    for &value in needed.iter().filter(|&&value| is_early[value]) {
        let (before, after) = (Before(value.0), After(value.0));
        let is_given = graph.node(value).operands().is_empty() || shared.contains(&value);
        vertices.extend([before, after]);
        edges.push(((before, after), 1));
        edges.extend(is_given.then_some(((Source, before), UNCUTTABLE)));
    }
    let (_, _, cut) = edmonds_karp_sparse(&vertices, &Source, &Sink, edges);
    needed.into_iter().filter(|x| cut.iter().any(|((from, _), _)| *from == Before(x.0))).collect()
}
