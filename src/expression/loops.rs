//! Loops with two variables, and `cel.bind`. The interpreter's loops have one variable, so these
//! macros loop over pairs and bind each half.

use std::collections::HashMap;

use cel::common::ast::operators::{
    ADD, CONDITIONAL, EQUALS, INDEX, LOGICAL_AND, LOGICAL_NOT, NOT_STRICTLY_FALSE,
};
use cel::common::ast::{
    ComprehensionExpr, EntryExpr, Expr, IdedEntryExpr, ListExpr, LiteralValue, MapEntryExpr,
    MapExpr,
};
use cel::common::types::{CelInt, CelList, CelMap};
use cel::common::value::{CowVal, Val};
use cel::parser::Macro;
use cel::{DeclarationError, Env, ExecutionError, IdedExpr};

use super::functions::{Arguments, Returned, any, cast, unpack};
use super::json;
use super::tree::{ACCUMULATOR, function, identifier, node};

/// `@pairs(x)` is the list of `[index, item]` of a list, or of `[key, value]` of a map.
const PAIRS: &str = "@pairs";
/// `@union(maps)` is one map with the entries of all.
const UNION: &str = "@union";
const PAIR: &str = "@pair";

/// `range.f(first, second, [guard,] body)`
struct Loop {
    range: IdedExpr,
    first: String,
    second: String,
    guard: Option<IdedExpr>,
    body: IdedExpr,
}

type Expansion = fn(Loop) -> IdedExpr;

pub fn declare(env: &mut Env) -> Result<(), DeclarationError> {
    let loops: [(&str, usize, Expansion); 7] = [
        ("all", 3, Loop::all),
        ("exists", 3, Loop::exists),
        ("existsOne", 3, Loop::exists_one),
        ("exists_one", 3, Loop::exists_one),
        ("transformList", 4, Loop::list),
        ("transformMap", 4, Loop::map),
        ("transformMapEntry", 4, |each| {
            function(UNION, vec![each.list()])
        }),
    ];
    for (name, most, expand) in loops {
        for count in 3..=most {
            env.add_macro(Macro::receiver(
                name,
                count,
                move |helper, range, arguments| {
                    let id = arguments[0].id;
                    let each = Loop::of(range.take(), arguments);
                    let each = each.ok_or_else(|| {
                        helper.new_error(id, "a loop's variables must be two different names")
                    })?;
                    Ok(Some(expand(each)))
                },
            ))?;
        }
    }
    env.add_macro(Macro::receiver("bind", 3, |_, target, arguments| {
        let is_cel = target
            .as_ref()
            .is_some_and(|target| name(target) == Some("cel"));
        Ok(match (name(&arguments[0]), &arguments[1..]) {
            (Some(name), [value, body]) if is_cel => Some(bind(name, value.clone(), body.clone())),
            _ => None,
        })
    }))?;
    env.add_overload(PAIRS, PAIRS, any(1), pairs)?;
    env.add_overload(UNION, UNION, any(1), union)
}

impl Loop {
    fn of(range: Option<IdedExpr>, arguments: &mut Vec<IdedExpr>) -> Option<Self> {
        let (first, second) = (
            name(&arguments[0])?.to_owned(),
            name(&arguments[1])?.to_owned(),
        );
        let body = arguments.pop()?;
        let guard = arguments.drain(2..).next();
        (first != second).then_some(Self {
            range: range?,
            first,
            second,
            guard,
            body,
        })
    }

    fn bound(&self, body: IdedExpr) -> IdedExpr {
        let half = |index: i64| {
            function(
                INDEX,
                vec![identifier(PAIR), literal(LiteralValue::Int(index.into()))],
            )
        };
        bind(&self.first, half(0), bind(&self.second, half(1), body))
    }

    fn fold(self, start: IdedExpr, condition: IdedExpr, step: IdedExpr) -> IdedExpr {
        node(Expr::Comprehension(Box::new(ComprehensionExpr {
            iter_range: function(PAIRS, vec![self.range]),
            iter_var: PAIR.to_owned(),
            iter_var2: None,
            accu_var: ACCUMULATOR.to_owned(),
            accu_init: start,
            loop_cond: condition,
            loop_step: step,
            result: identifier(ACCUMULATOR),
        })))
    }

    fn all(mut self) -> IdedExpr {
        let test = std::mem::take(&mut self.body);
        let step = function(LOGICAL_AND, vec![identifier(ACCUMULATOR), self.bound(test)]);
        self.fold(
            boolean(true),
            function(NOT_STRICTLY_FALSE, vec![identifier(ACCUMULATOR)]),
            step,
        )
    }

    fn exists(self) -> IdedExpr {
        let body = function(LOGICAL_NOT, vec![self.body]);
        function(LOGICAL_NOT, vec![Self { body, ..self }.all()])
    }

    fn exists_one(self) -> IdedExpr {
        let passed = Self {
            guard: Some(self.body),
            body: boolean(true),
            ..self
        }
        .list();
        function(EQUALS, vec![passed, list(vec![boolean(true)])])
    }

    fn list(mut self) -> IdedExpr {
        let item = std::mem::take(&mut self.body);
        let mut step = function(
            ADD,
            vec![identifier(ACCUMULATOR), list(vec![self.bound(item)])],
        );
        if let Some(guard) = self.guard.take() {
            step = function(
                CONDITIONAL,
                vec![self.bound(guard), step, identifier(ACCUMULATOR)],
            );
        }
        self.fold(list(Vec::new()), boolean(true), step)
    }

    fn map(self) -> IdedExpr {
        let entry = MapEntryExpr {
            key: identifier(&self.first),
            value: self.body,
            optional: false,
        };
        let entries = vec![IdedEntryExpr {
            id: 0,
            expr: EntryExpr::MapEntry(entry),
        }];
        let body = node(Expr::Map(MapExpr { entries }));
        function(UNION, vec![Self { body, ..self }.list()])
    }
}

/// A loop over nothing, whose accumulator is the name.
fn bind(name: &str, value: IdedExpr, body: IdedExpr) -> IdedExpr {
    node(Expr::Comprehension(Box::new(ComprehensionExpr {
        iter_range: list(Vec::new()),
        iter_var: "@unused".to_owned(),
        iter_var2: None,
        accu_var: name.to_owned(),
        accu_init: value,
        loop_cond: boolean(false),
        loop_step: boolean(false),
        result: body,
    })))
}

fn name(tree: &IdedExpr) -> Option<&str> {
    match &tree.expr {
        Expr::Ident(name) => Some(name),
        _ => None,
    }
}

fn literal(value: LiteralValue) -> IdedExpr {
    node(Expr::Literal(value))
}

fn boolean(value: bool) -> IdedExpr {
    literal(LiteralValue::Boolean(value.into()))
}

fn list(items: Vec<IdedExpr>) -> IdedExpr {
    node(Expr::List(ListExpr::new(items)))
}

fn pairs<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let [range] = unpack(arguments)?;
    let pair = |first: Box<dyn Val + 'v>, second: &(dyn Val + 'v)| {
        json::list([first, second.clone_as_boxed()].into_iter())
    };
    let pairs = if let Some(map) = range.downcast_ref::<CelMap>() {
        // Hash order would give the same pod a different patch each time.
        let mut entries: Vec<_> = map.inner().iter().collect();
        entries.sort_unstable_by_key(|(key, _)| *key);
        json::list(
            entries
                .into_iter()
                .map(|(key, value)| pair(key.inner().clone_as_boxed(), &**value)),
        )
    } else {
        let items = (0_i64..).zip(cast::<CelList>(&*range)?.inner());
        json::list(items.map(|(index, item)| pair(Box::new(CelInt::from(index)), &**item)))
    };
    Ok(CowVal::Owned(pairs))
}

fn union<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let [maps] = unpack(arguments)?;
    let mut union = HashMap::new();
    for map in cast::<CelList>(&*maps)?.inner() {
        for (key, value) in cast::<CelMap>(&**map)?.inner() {
            if union.insert(key.clone(), value.clone()).is_some() {
                return Err(ExecutionError::DuplicateKey(cel::Value::Null));
            }
        }
    }
    Ok(CowVal::owned(CelMap::from(union)))
}
