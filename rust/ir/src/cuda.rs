//! Writes a cell as CUDA C++. Values appear only by number, and constants by their bits.

use crate::graph::ByValue;
use crate::{Cell, Composition, Graph, Leaf, Node, Op, Type, Value};

/// A graph, which of its values a step has to wait for, and which it is given.
#[derive(Clone, Copy)]
struct Source<'a> {
    graph: &'a Graph,
    is_chained: &'a ByValue<bool>,
    kept: &'a [Value],
}

pub fn header(cell: &Cell) -> String {
    let program = &cell.program;
    let graph = &program.graph;
    let (reads_state, mut is_chained) = (graph.dependents(&[Leaf::State]), graph.table(false));
    graph.needed_for(&program.next).into_iter().for_each(|x| is_chained[x] = reads_state[x]);
    let source = &Source { graph, is_chained: &is_chained, kept: &cell.kept.values };
    let types_of = |values: &[Value]| values.iter().map(|&x| graph.ty(x)).collect::<Vec<_>>();
    let (adjoints, terms) = (program.previous_adjoints(), program.param_terms());
    let mut parts = vec![
        "#pragma once\n\n#include \"common/tuple.cuh\"\n#include \"scan/ops.cuh\"\n".into(),
        [
            tuple("States", &program.states),
            tuple("Params", &program.params),
            tuple("Inputs", &program.inputs),
            tuple("Outputs", &types_of(&program.outputs)),
            tuple("Adjoints", &types_of(&adjoints)),
            tuple("ParamSums", &types_of(&terms)),
            tuple("Kept", &types_of(source.kept)),
        ]
        .concat(),
        "struct Step {\n  States state;\n  Params param;\n  Inputs input;\n  Adjoints adjoint;\n  Kept kept;\n};\n".into(),
        function(&Source { kept: &[], ..*source }, "Kept", "kept_of", source.kept),
        function(source, "States", "next_states", &program.next),
        function(source, "Outputs", "outputs_of", &program.outputs),
        function(source, "Adjoints", "previous_adjoints", &adjoints),
        summation(source, &terms),
    ];
    parts.extend(cell.composition.iter().map(|composition| closed_form(source, composition)));
    parts.join("\n")
}

fn closed_form(source: &Source<'_>, composition: &Composition) -> String {
    let graph = source.graph;
    let size = composition.lines.len();
    let reach = composition.reach().concat();
    let reach_bits: u32 = reach.iter().enumerate().map(|(at, &x)| u32::from(x) << at).sum();
    let slopes = composition.slopes.concat();
    let entries =
        slopes.iter().map(|slope| slope.map_or("0".into(), |x| format!("State({})", name(x))));
    let line_types: Vec<_> = composition.lines.iter().map(|&line| graph.ty(line)).collect();
    format!(
        "constexpr int kCarried = {size};\nconstexpr unsigned kReach = {reach_bits:#b};\n\
         constexpr bool kClamps = {};\nconstexpr bool kHasSteadySlopes = {};\n\
         struct Slopes {{\n  State at[{size}][{size}];\n}};\n{}\n\
         __device__ inline Slopes slopes_of(const Step& step) {{\n{}  return {{{}}};\n}}\n\n{}\n{}",
        composition.clamps,
        composition.has_steady_slopes,
        tuple("Lines", &line_types),
        body(source, &slopes.iter().flatten().copied().collect::<Vec<_>>()),
        entries.collect::<Vec<_>>().join(", "),
        function(source, "Lines", "lines_of", &composition.lines),
        function(source, "Lines", "images_of", &composition.images),
    )
}

/// Adds a step's terms to the parameters' gradients.
fn summation(source: &Source<'_>, terms: &[Value]) -> String {
    let operands = |term| match source.graph.node(term) {
        Node::Apply(Op::Mul, factors) if !source.kept.contains(&term) => factors.clone(),
        _ => vec![term],
    };
    let terms: Vec<_> = terms.iter().copied().map(operands).collect();
    let add = |(index, term): (usize, &Vec<Value>)| {
        let (sum, op) =
            (format!("field<{index}>(sums)"), if term.len() > 1 { "fma" } else { "add" });
        let operands: String = term.iter().map(|&value| name(value) + ", ").collect();
        format!("  {sum} = op::{op}({operands}{sum});\n")
    };
    format!(
        "__device__ inline ParamSums with_terms(ParamSums sums, const Step& step) {{\n{}{}  return sums;\n}}\n",
        body(source, &terms.concat()),
        terms.iter().enumerate().map(add).collect::<String>(),
    )
}

fn tuple(name: &str, types: &[Type]) -> String {
    let types: Vec<_> = types.iter().map(|&ty| type_name(ty)).collect();
    format!("using {name} = Tuple<{}>;\n", types.join(", "))
}

fn function(source: &Source<'_>, result: &str, function: &str, roots: &[Value]) -> String {
    let assign = |(index, &root)| format!("  field<{index}>(result) = {};\n", name(root));
    format!(
        "__device__ inline {result} {function}(const Step& step) {{\n{}  {result} result{{}};\n{}  return result;\n}}\n",
        body(source, roots),
        roots.iter().enumerate().map(assign).collect::<String>(),
    )
}

fn body(source: &Source<'_>, roots: &[Value]) -> String {
    let graph = source.graph;
    let define = |value| {
        let ty = type_name(graph.ty(value));
        format!("  const {ty} {} = {};\n", name(value), expression(source, value))
    };
    graph.needed_beyond(source.kept, roots).into_iter().map(define).collect()
}

fn expression(Source { graph, is_chained, kept }: &Source<'_>, value: Value) -> String {
    if let Some(index) = kept.iter().position(|&each| each == value) {
        return format!("field<{index}>(step.kept)");
    }
    let ty = type_name(graph.ty(value));
    match graph.node(value) {
        Node::Leaf(kind, index) => format!("field<{index}>(step.{})", kind.name()),
        Node::Constant(bits) => format!("op::bitcast<{ty}>({bits:#x}ull)"),
        Node::Apply(op @ (Op::Convert | Op::Bitcast), operands) => {
            format!("op::{}<{ty}>({})", op.name(), name(operands[0]))
        }
        Node::Apply(Op::Tanh, operands) if is_chained[value] && graph.ty(value) == Type::F32 => {
            format!("op::low_latency_tanh({})", name(operands[0]))
        }
        Node::Apply(op, operands) => {
            let operands: Vec<_> = operands.iter().copied().map(name).collect();
            format!("op::{}({})", op.name(), operands.join(", "))
        }
    }
}

fn name(value: Value) -> String {
    format!("v{}", value.0)
}

fn type_name(ty: Type) -> &'static str {
    match ty {
        Type::Bool => "bool",
        Type::I32 => "int",
        Type::U32 => "unsigned",
        Type::I64 => "i64",
        Type::U64 => "u64",
        Type::F32 => "float",
        Type::F64 => "double",
    }
}
