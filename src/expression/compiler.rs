//! One pass over a parsed expression. It checks the names, notes what is read of each variable,
//! and puts in the calls that meter the cost (see `budget`).

use std::mem;

use cel::IdedExpr;
use cel::common::ast::operators::{
    ADD, CONDITIONAL, INDEX, LOGICAL_AND, LOGICAL_NOT, LOGICAL_OR, NOT_STRICTLY_FALSE, OPT_INDEX,
    OPT_SELECT,
};
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue};

use super::error::{Mistake, one_line};
use super::functions::{ENV_VARIABLE, node};
use super::json::{Selection, Step};
use super::pattern::{self, Patterns};
use super::{Variable, budget, names, syntax};

/// The height of the finished tree. The interpreter recurses on it, and must fit a 2 MiB stack
/// in a debug build.
const MAX_HEIGHT: usize = 40;

/// Where the standard macros collect their result. The interpreter knows their loops by shape,
/// and is quadratic on any other, so this name is never wrapped in a meter.
const ACCUMULATOR: &str = "@result";

#[derive(Default)]
pub struct Compiler {
    pub reads: Vec<(Variable, Selection)>,
    pub patterns: Patterns,
    /// The names that the enclosing macros bind.
    locals: Vec<String>,
    /// The cost of visiting once each node seen so far.
    cost: usize,
}

impl Compiler {
    pub fn run(tree: &mut IdedExpr) -> Result<Self, Mistake> {
        let mut compiler = Self::default();
        compiler.visit(tree)?;
        if height(tree) > MAX_HEIGHT {
            return Err(syntax::too_deep());
        }
        Ok(compiler)
    }

    fn visit(&mut self, tree: &mut IdedExpr) -> Result<(), Mistake> {
        self.cost += budget::UNIT;
        if let Some((variable, path)) = self.path(tree) {
            self.read(variable, path)?;
            self.visit_path(tree);
            return Ok(());
        }
        match &mut tree.expr {
            Expr::Literal(LiteralValue::String(text)) => self.cost += text.len(),
            Expr::Literal(LiteralValue::Bytes(bytes)) => self.cost += bytes.inner().len(),
            Expr::Literal(_) => {}
            Expr::Ident(name) if self.locals.contains(name) || names::TYPES.contains(&&**name) => {
                self.cost += name.len();
            }
            Expr::Ident(name) => return Err(names::unknown_variable(name, &self.locals)),
            Expr::Select(select) => {
                self.cost += select.field.len();
                self.metered(budget::CONTAINER, &mut select.operand)?;
            }
            Expr::Call(call) => {
                let reads_env = call.func_name == INDEX && self.is_env(call.args.first());
                self.call(call)?;
                if reads_env {
                    default_to_empty(tree);
                }
            }
            Expr::Comprehension(comprehension) => self.comprehension(comprehension)?,
            Expr::List(list) => self.operands(&mut list.elements)?,
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                        self.operands([&mut entry.key, &mut entry.value])?;
                    }
                }
            }
            Expr::Struct(message) => {
                let name = one_line(&message.type_name);
                return Err(Mistake::new(format!("unknown type `{name}`"))
                    .with_help("write a map, as in `{'name': 'value'}`"));
            }
            Expr::Unspecified => return Err(Mistake::new("syntax error in the expression")),
        }
        Ok(())
    }

    /// The variable and the steps, if `tree` is just that: `object.spec.containers[0].?image`.
    fn path(&self, tree: &IdedExpr) -> Option<(Variable, Vec<Step>)> {
        let (operand, step) = match &tree.expr {
            Expr::Ident(name) if !self.locals.contains(name) => {
                let variable = Variable::ALL.into_iter().find(|v| v.name() == name)?;
                return Some((variable, Vec::new()));
            }
            Expr::Select(select) => (&*select.operand, Step::Key(select.field.as_str().into())),
            Expr::Call(call) if [INDEX, OPT_INDEX, OPT_SELECT].contains(&&*call.func_name) => {
                let step = match &call.args.get(1)?.expr {
                    Expr::Literal(LiteralValue::String(key)) => Step::Key(key.inner().into()),
                    Expr::Literal(LiteralValue::Int(index)) => {
                        Step::Index(usize::try_from(*index.inner()).ok()?)
                    }
                    _ => return None,
                };
                (call.args.first()?, step)
            }
            _ => return None,
        };
        let (variable, mut path) = self.path(operand)?;
        path.push(step);
        Some((variable, path))
    }

    fn read(&mut self, variable: Variable, path: Vec<Step>) -> Result<(), Mistake> {
        if let (Variable::Job, Some(Step::Key(field))) = (variable, path.first()) {
            names::check_job_field(field)?;
        }
        for step in &path {
            let name = if let Step::Key(key) = step { key } else { "" };
            // The interpreter tries each prefix of a dotted path as the name of a variable.
            self.cost += (budget::UNIT + name.len()) * path.len();
        }
        let known = self.reads.iter().position(|(known, _)| *known == variable);
        let index = known.unwrap_or_else(|| {
            self.reads.push((variable, Selection::NOTHING));
            self.reads.len() - 1
        });
        self.reads[index].1.add(path.into_iter());
        Ok(())
    }

    /// A path borrows, and so needs no meter, up to its first optional step. That one copies.
    fn visit_path(&self, tree: &mut IdedExpr) {
        match &mut tree.expr {
            Expr::Select(select) if !select.test && self.is_env(Some(&select.operand)) => {
                let key = string(&select.field);
                *tree = function(INDEX, vec![mem::take(&mut select.operand), key]);
                self.visit_path(tree);
            }
            Expr::Select(select) => self.visit_path(&mut select.operand),
            Expr::Call(call) => {
                let reads_env = call.func_name == INDEX && self.is_env(call.args.first());
                let copies = call.func_name != INDEX;
                if let Some(operand) = call.args.first_mut() {
                    let is_copy = has_optional_step(operand);
                    self.visit_path(operand);
                    if copies && !is_copy {
                        wrap(budget::WEIGH, operand);
                    }
                }
                if reads_env {
                    default_to_empty(tree);
                }
            }
            _ => {}
        }
    }

    fn is_env(&self, tree: Option<&IdedExpr>) -> bool {
        let path = tree.and_then(|tree| self.path(tree));
        matches!(path, Some((Variable::Env, steps)) if steps.is_empty())
    }

    fn call(&mut self, call: &mut CallExpr) -> Result<(), Mistake> {
        match (call.func_name.as_str(), &mut call.args[..]) {
            // These look at a boolean, and pass anything else on untouched.
            (CONDITIONAL | LOGICAL_AND | LOGICAL_OR | LOGICAL_NOT | NOT_STRICTLY_FALSE, args) => {
                return args.iter_mut().try_for_each(|arg| self.visit(arg));
            }
            (ADD, [left, right]) => {
                self.operands([left])?;
                return self.metered(budget::ADDEND, right);
            }
            (INDEX, [container, key]) => {
                self.metered(budget::CONTAINER, container)?;
                return self.metered(budget::KEY, key);
            }
            (OPT_INDEX, [container, key]) => {
                self.operands([container])?;
                return self.metered(budget::KEY, key);
            }
            _ => {}
        }

        if let Some(Expr::Ident(namespace)) = call.target.as_ref().map(|target| &target.expr)
            && names::NAMESPACES.contains(&namespace.as_str())
            && !self.locals.contains(namespace)
        {
            call.func_name = format!("{namespace}.{}", call.func_name);
            call.target = None;
        }
        // Operators, and what macros expand to, are spelt with symbols.
        let is_named = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '.');
        if call.func_name.chars().all(is_named) {
            names::check_call(&call.func_name, call.target.is_some(), call.args.len())?;
        }

        if pattern::FUNCTIONS.contains(&call.func_name.as_str()) {
            return self.pattern_call(call);
        }
        self.operands(call.target.as_deref_mut().into_iter().chain(&mut call.args))?;
        if budget::PRICED_FUNCTIONS.contains(&call.func_name.as_str()) {
            let name = mem::replace(&mut call.func_name, budget::PRICED.to_owned());
            let target = call.target.take().map(|target| *target);
            call.args
                .splice(..0, [string(&name)].into_iter().chain(target));
        }
        Ok(())
    }

    fn pattern_call(&mut self, call: &mut CallExpr) -> Result<(), Mistake> {
        call.args
            .splice(..0, call.target.take().map(|target| *target));
        let Some(Expr::Literal(LiteralValue::String(source))) = call.args.get(1).map(|a| &a.expr)
        else {
            let name = &call.func_name;
            return Err(
                Mistake::new(format!("the pattern of `{name}` must be a string literal"))
                    .with_help("for computed text, use contains(), startsWith() or endsWith()"),
            );
        };
        let variable = node(Expr::Ident(self.patterns.add(source)?));
        self.operands(&mut call.args)?;
        call.args[1] = variable;
        call.func_name.insert(0, '@');
        Ok(())
    }

    fn comprehension(&mut self, loop_: &mut ComprehensionExpr) -> Result<(), Mistake> {
        self.visit(&mut loop_.iter_range)?;
        self.operands([&mut loop_.accu_init])?;

        self.locals.push(loop_.accu_var.clone());
        self.operands([&mut loop_.result])?;
        self.locals.push(loop_.iter_var.clone());
        let before = self.cost;
        self.cost += loop_.iter_var.len();
        self.visit(&mut loop_.loop_cond)?;
        self.visit(&mut loop_.loop_step)?;
        let turn = i64::try_from(self.cost - before).unwrap_or(i64::MAX);
        self.locals.truncate(self.locals.len() - 2);

        let turn = node(Expr::Literal(LiteralValue::Int(turn.into())));
        loop_.iter_range = function(budget::ITEMS, vec![mem::take(&mut loop_.iter_range), turn]);
        Ok(())
    }

    /// Visits values that are about to be read in full, or copied.
    fn operands<'t>(
        &mut self,
        operands: impl IntoIterator<Item = &'t mut IdedExpr>,
    ) -> Result<(), Mistake> {
        let mut operands = operands.into_iter();
        operands.try_for_each(|operand| self.metered(budget::WEIGH, operand))
    }

    fn metered(&mut self, meter: &str, tree: &mut IdedExpr) -> Result<(), Mistake> {
        let is_paid_for = match &tree.expr {
            Expr::Literal(literal) => !matches!(literal, LiteralValue::Double(_)),
            Expr::List(_) => true,
            Expr::Map(_) => meter != budget::ADDEND,
            // A sum weighs what its operands did. A meter here would halve how many can be chained.
            Expr::Call(call) => call.func_name == ADD && meter == budget::WEIGH,
            Expr::Ident(name) => name == ACCUMULATOR,
            _ => false,
        };
        self.visit(tree)?;
        if !is_paid_for {
            wrap(meter, tree);
        }
        Ok(())
    }
}

fn has_optional_step(path: &IdedExpr) -> bool {
    match &path.expr {
        Expr::Select(select) => has_optional_step(&select.operand),
        Expr::Call(call) => call.func_name != INDEX || call.args.iter().any(has_optional_step),
        _ => false,
    }
}

/// Turns `env[key]` into `@variable(env, key)`, which reads an absent one as `""`.
fn default_to_empty(index: &mut IdedExpr) {
    if let Expr::Call(call) = &mut index.expr {
        ENV_VARIABLE.clone_into(&mut call.func_name);
    }
}

fn wrap(meter: &str, tree: &mut IdedExpr) {
    *tree = function(meter, vec![mem::take(tree)]);
}

fn function(name: &str, args: Vec<IdedExpr>) -> IdedExpr {
    node(Expr::Call(CallExpr {
        func_name: name.to_owned(),
        target: None,
        args,
    }))
}

fn string(text: &str) -> IdedExpr {
    node(Expr::Literal(LiteralValue::String(text.to_owned().into())))
}

fn height(tree: &IdedExpr) -> usize {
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
