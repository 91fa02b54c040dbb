//! Writes a cell as CUDA C++. Values appear only by number, and constants by their bits.

use crate::{Cell, Composition, Graph, Node, Op, Type, Value};

pub fn header(cell: &Cell) -> String {
    let program = &cell.program;
    let graph = &program.graph;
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
            tuple("ParamTerms", &types_of(&terms)),
        ]
        .concat(),
        "struct Step {\n  States state;\n  Params param;\n  Inputs input;\n  Adjoints adjoint;\n};\n".into(),
        function(graph, "States", "next_states", &program.next),
        function(graph, "Outputs", "outputs_of", &program.outputs),
        function(graph, "Adjoints", "previous_adjoints", &adjoints),
        function(graph, "ParamTerms", "param_terms", &terms),
    ];
    parts.extend(cell.composition.iter().map(|composition| closed_form(graph, composition)));
    parts.join("\n")
}

fn closed_form(graph: &Graph, composition: &Composition) -> String {
    let size = composition.lines.len();
    let reach = composition.reach().concat();
    let reach_bits: u32 = reach.iter().enumerate().map(|(at, &x)| u32::from(x) << at).sum();
    let slopes = composition.slopes.concat();
    let entries =
        slopes.iter().map(|slope| slope.map_or("0".into(), |x| format!("State({})", name(x))));
    let line_types: Vec<_> = composition.lines.iter().map(|&line| graph.ty(line)).collect();
    format!(
        "constexpr int kCarried = {size};\nconstexpr unsigned kReach = {reach_bits:#b};\n\
         constexpr bool kClamps = {};\nusing Slope = {};\n\
         struct Slopes {{\n  State at[{size}][{size}];\n}};\n{}\n\
         __device__ inline Slopes slopes_of(const Step& step) {{\n{}  return {{{}}};\n}}\n\n{}",
        composition.clamps,
        if composition.has_steady_slopes { "double" } else { "State" },
        tuple("Lines", &line_types),
        body(graph, &slopes.iter().flatten().copied().collect::<Vec<_>>()),
        entries.collect::<Vec<_>>().join(", "),
        function(graph, "Lines", "lines_of", &composition.lines),
    )
}

fn tuple(name: &str, types: &[Type]) -> String {
    let types: Vec<_> = types.iter().map(|&ty| type_name(ty)).collect();
    format!("using {name} = Tuple<{}>;\n", types.join(", "))
}

fn function(graph: &Graph, result: &str, function: &str, roots: &[Value]) -> String {
    let assign = |(index, &root)| format!("  field<{index}>(result) = {};\n", name(root));
    format!(
        "__device__ inline {result} {function}(const Step& step) {{\n{}  {result} result{{}};\n{}  return result;\n}}\n",
        body(graph, roots),
        roots.iter().enumerate().map(assign).collect::<String>(),
    )
}

fn body(graph: &Graph, roots: &[Value]) -> String {
    let define = |value| {
        let ty = type_name(graph.ty(value));
        format!("  const {ty} {} = {};\n", name(value), expression(graph, value))
    };
    graph.needed_for(roots).into_iter().map(define).collect()
}

fn expression(graph: &Graph, value: Value) -> String {
    let ty = type_name(graph.ty(value));
    match graph.node(value) {
        Node::Leaf(kind, index) => format!("field<{index}>(step.{})", kind.name()),
        Node::Constant(bits) => format!("op::bitcast<{ty}>({bits:#x}ull)"),
        Node::Apply(op @ (Op::Convert | Op::Bitcast), operands) => {
            format!("op::{}<{ty}>({})", op.name(), name(operands[0]))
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
