//! One pass over a parsed expression. It checks the names, notes what is read of each variable,
//! and puts in the calls that meter the cost (see `budget`).

mod policy;

use std::mem;

use cel::IdedExpr;
use cel::common::ast::operators::{
    ADD, CONDITIONAL, EQUALS, GREATER, GREATER_EQUALS, INDEX, LESS, LESS_EQUALS, LOGICAL_AND,
    LOGICAL_NOT, LOGICAL_OR, NOT_EQUALS, NOT_STRICTLY_FALSE, OPT_INDEX, OPT_SELECT,
};
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue};

use super::error::CompileError;
use super::functions::ENV_VARIABLE;
use super::json::{Access, Selection};
use super::library::{AMOUNT, AS_QUANTITY};
use super::pattern::{self, Patterns};
use super::policy::Input;
use super::tree::{ACCUMULATOR, function, height, node, root, string, wrap};
use super::{Variable, budget, names, syntax};

pub use self::policy::composite_name;

/// The height of the finished tree. The interpreter recurses on it, and must fit a 2 MiB stack
/// in a debug build.
const MAX_HEIGHT: usize = 40;

#[derive(Clone, Copy, Default)]
pub enum Dialect<'a> {
    #[default]
    Rule,
    /// With the names of the policy's `variables` so far.
    Policy(&'a [String]),
}

/// A name whose value is JSON that the caller supplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    Rule(Variable),
    Policy(Input),
}

impl Root {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rule(variable) => variable.name(),
            Self::Policy(input) => input.name(),
        }
    }
}

impl Dialect<'_> {
    pub fn roots(self) -> Vec<Root> {
        match self {
            Self::Rule => Variable::ALL.map(Root::Rule).into(),
            Self::Policy(_) => Input::ALL.map(Root::Policy).into(),
        }
    }
}

#[derive(Default)]
pub struct Compiler<'a> {
    dialect: Dialect<'a>,
    pub reads: Vec<(Root, Selection)>,
    /// The positions of the policy's `variables` that it names.
    pub composites: Vec<usize>,
    pub patterns: Patterns,
    /// The names that the enclosing macros bind.
    locals: Vec<String>,
    /// The cost of visiting once each node seen so far.
    cost: usize,
}

impl<'a> Compiler<'a> {
    pub fn run(tree: &mut IdedExpr, dialect: Dialect<'a>) -> Result<Self, CompileError> {
        let mut compiler = Self {
            dialect,
            ..Self::default()
        };
        compiler.visit(tree)?;
        if height(tree) > MAX_HEIGHT {
            return Err(syntax::too_deep());
        }
        Ok(compiler)
    }

    fn visit(&mut self, tree: &mut IdedExpr) -> Result<(), CompileError> {
        self.cost += budget::UNIT;
        if self.bind_composite(tree)? {
            return Ok(());
        }
        self.replace_struct(tree)?;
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
            Expr::Ident(name) => {
                return Err(names::unknown_variable(name, &self.locals, self.dialect));
            }
            Expr::Select(select) => {
                self.cost += select.field.len();
                self.metered(budget::CONTAINER, &mut select.operand)?;
            }
            Expr::Call(call) => {
                let lookup = self.lookup_in(call);
                self.call(call)?;
                if let Some(lookup) = lookup {
                    lookup.clone_into(&mut call.func_name);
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
            Expr::Struct(_) | Expr::Unspecified => {
                return Err(CompileError::new("syntax error in the expression"));
            }
        }
        Ok(())
    }

    /// The variable and the steps, if `tree` is just that: `object.spec.containers[0].?image`.
    fn path(&self, tree: &IdedExpr) -> Option<(Root, Vec<Access>)> {
        let (operand, step) = match &tree.expr {
            Expr::Ident(name) if !self.locals.contains(name) => {
                let variable = self
                    .dialect
                    .roots()
                    .into_iter()
                    .find(|v| v.name() == name)?;
                return Some((variable, Vec::new()));
            }
            Expr::Select(select) => (&*select.operand, Access::Key(select.field.as_str().into())),
            Expr::Call(call) if [INDEX, OPT_INDEX, OPT_SELECT].contains(&&*call.func_name) => {
                let step = match &call.args.get(1)?.expr {
                    Expr::Literal(LiteralValue::String(key)) => Access::Key(key.inner().into()),
                    Expr::Literal(LiteralValue::Int(index)) => {
                        Access::Index(usize::try_from(*index.inner()).ok()?)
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

    fn read(&mut self, variable: Root, path: Vec<Access>) -> Result<(), CompileError> {
        if let (Root::Rule(Variable::Job), Some(Access::Key(field))) = (variable, path.first()) {
            names::check_job_field(field)?;
        }
        for step in &path {
            let name = if let Access::Key(key) = step { key } else { "" };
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
            Expr::Select(select) if !select.test && self.lookup(&select.operand).is_some() => {
                let key = string(&select.field);
                *tree = function(INDEX, vec![mem::take(&mut select.operand), key]);
                self.visit_path(tree);
            }
            Expr::Select(select) => self.visit_path(&mut select.operand),
            Expr::Call(call) => {
                let lookup = self.lookup_in(call);
                let copies = call.func_name != INDEX;
                if let Some(operand) = call.args.first_mut() {
                    let is_copy = has_optional_step(operand);
                    self.visit_path(operand);
                    if copies && !is_copy {
                        wrap(budget::WEIGH, operand);
                    }
                }
                if let Some(lookup) = lookup {
                    lookup.clone_into(&mut call.func_name);
                }
            }
            _ => {}
        }
    }

    /// For a map in which an absent key has a value, the function that takes the place of indexing.
    fn lookup(&self, map: &IdedExpr) -> Option<&'static str> {
        match self.path(map).filter(|(_, steps)| steps.is_empty())?.0 {
            Root::Rule(Variable::Env) => Some(ENV_VARIABLE),
            Root::Rule(Variable::Requests | Variable::Limits) => Some(AMOUNT),
            _ => None,
        }
    }

    fn lookup_in(&self, call: &CallExpr) -> Option<&'static str> {
        self.lookup(call.args.first().filter(|_| call.func_name == INDEX)?)
    }

    /// Whether `tree` is one of `requests` or `limits`, such as `requests.cpu`.
    fn is_amount(&self, tree: &IdedExpr) -> bool {
        self.path(tree).is_some_and(|(root, steps)| {
            matches!(root, Root::Rule(Variable::Requests | Variable::Limits)) && steps.len() == 1
        })
    }

    fn call(&mut self, call: &mut CallExpr) -> Result<(), CompileError> {
        match (call.func_name.as_str(), &mut call.args[..]) {
            // These look at a boolean, and pass anything else on untouched.
            (CONDITIONAL | LOGICAL_AND | LOGICAL_OR | LOGICAL_NOT | NOT_STRICTLY_FALSE, args) => {
                return args.iter_mut().try_for_each(|arg| self.visit(arg));
            }
            (ADD, [left, right]) => {
                self.operands([left])?;
                return self.metered(budget::ADDEND, right);
            }
            // CEL would call a quantity and a number unequal, and `16 < requests.cpu` an error.
            (
                EQUALS | NOT_EQUALS | LESS | LESS_EQUALS | GREATER | GREATER_EQUALS,
                [left, right],
            ) => match (self.is_amount(left), self.is_amount(right)) {
                (true, false) => wrap(AS_QUANTITY, right),
                (false, true) => wrap(AS_QUANTITY, left),
                _ => {}
            },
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

        if let Some(root) = call.target.as_deref().and_then(root)
            && !self.locals.iter().any(|local| local == root)
        {
            names::refuse_network(root)?;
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

    fn pattern_call(&mut self, call: &mut CallExpr) -> Result<(), CompileError> {
        call.args
            .splice(..0, call.target.take().map(|target| *target));
        let Some(Expr::Literal(LiteralValue::String(source))) = call.args.get(1).map(|a| &a.expr)
        else {
            let name = &call.func_name;
            return Err(CompileError::new(format!(
                "the pattern of `{name}` must be a string literal"
            ))
            .with_help("for computed text, use contains(), startsWith() or endsWith()"));
        };
        let variable = node(Expr::Ident(self.patterns.add(source, &call.func_name)?));
        self.operands(&mut call.args)?;
        call.args[1] = variable;
        call.func_name.insert(0, '@');
        Ok(())
    }

    fn comprehension(&mut self, loop_: &mut ComprehensionExpr) -> Result<(), CompileError> {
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
    ) -> Result<(), CompileError> {
        let mut operands = operands.into_iter();
        operands.try_for_each(|operand| self.metered(budget::WEIGH, operand))
    }

    fn metered(&mut self, meter: &str, tree: &mut IdedExpr) -> Result<(), CompileError> {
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
