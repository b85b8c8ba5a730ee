//! Building and measuring the interpreter's syntax trees.

use std::mem;

use cel::IdedExpr;
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue};

/// Where the standard macros collect their result. The interpreter knows their loops by shape,
/// and is quadratic on any other, so this name is never wrapped in a meter.
pub const ACCUMULATOR: &str = "@result";

/// A node that the parser did not make. The interpreter ignores ids.
pub fn node(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

pub fn identifier(name: &str) -> IdedExpr {
    node(Expr::Ident(name.to_owned()))
}

/// The name that a chain such as `a.b.c().d()` starts from.
pub fn root(tree: &IdedExpr) -> Option<&str> {
    match &tree.expr {
        Expr::Ident(name) => Some(name),
        Expr::Select(select) => root(&select.operand),
        Expr::Call(call) => root(call.target.as_ref()?),
        _ => None,
    }
}

pub fn wrap(meter: &str, tree: &mut IdedExpr) {
    *tree = function(meter, vec![mem::take(tree)]);
}

pub fn function(name: &str, args: Vec<IdedExpr>) -> IdedExpr {
    node(Expr::Call(CallExpr {
        func_name: name.to_owned(),
        target: None,
        args,
    }))
}

pub fn string(text: &str) -> IdedExpr {
    node(Expr::Literal(LiteralValue::String(text.to_owned().into())))
}

pub fn height(tree: &IdedExpr) -> usize {
    let children: Vec<&IdedExpr> = match &tree.expr {
        Expr::Call(call) => call
            .target
            .as_deref()
            .into_iter()
            .chain(&call.args)
            .collect(),
        Expr::Comprehension(c) => vec![
            &c.iter_range,
            &c.accu_init,
            &c.loop_cond,
            &c.loop_step,
            &c.result,
        ],
        Expr::List(list) => list.elements.iter().collect(),
        Expr::Map(map) => map
            .entries
            .iter()
            .flat_map(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
                EntryExpr::StructField(field) => vec![&field.value],
            })
            .collect(),
        Expr::Select(select) => vec![&select.operand],
        _ => Vec::new(),
    };
    1 + children.into_iter().map(height).max().unwrap_or(0)
}
