//! The functions that expressions can call: the crate's, Kubernetes' list library, and ours.

use std::cmp::Ordering;
use std::fmt;
use std::sync::{Arc, LazyLock};

use cel::common::ast::{CallExpr, Expr};
use cel::common::functions::Function;
use cel::common::traits::Indexer;
use cel::common::types::{
    CelBool, CelInt, CelList, CelMap, CelOptional, CelString, DYN_TYPE, Kind, LIST_TYPE,
    STRING_TYPE, Type,
};
use cel::common::value::{CowVal, FromVal, Val};
use cel::{Context, DeclarationError, Env, ExecutionError, extensions};

use super::error::CompileError;
use super::tree::node;
use super::{budget, label_value, library, loops, pattern};

pub type Arguments<'b, 'v> = Vec<CowVal<'b, 'v>>;
pub type Returned<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

/// `@variable(env, name)` is `env[name]`, or `""` where that is absent.
pub const ENV_VARIABLE: &str = "@variable";

/// The one set of functions and macros that all expressions share.
pub struct Environment(pub Arc<Env>);

impl fmt::Debug for Environment {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Environment")
    }
}

pub fn environment() -> Result<Environment, CompileError> {
    static SHARED: LazyLock<Result<Arc<Env>, DeclarationError>> = LazyLock::new(declare);
    match &*SHARED {
        Ok(env) => Ok(Environment(Arc::clone(env))),
        Err(error) => Err(CompileError::new(format!("cannot set up CEL: {error}"))),
    }
}

fn declare() -> Result<Arc<Env>, DeclarationError> {
    let mut env = Env::stdlib();
    env.add_extension(extensions::strings)?;
    env.add_extension(extensions::lists)?;
    env.add_extension(extensions::math)?;
    env.add_extension(extensions::encoders)?;
    env.add_extension(library::declare)?;
    env.add_extension(loops::declare)?;
    env.add_extension(budget::declare_meters)?;
    env.add_extension(pattern::declare_functions)?;
    env.add_overload("labelValue", "labelValue", vec![STRING_TYPE], label)?;
    env.add_overload(ENV_VARIABLE, ENV_VARIABLE, any(2), env_variable)?;
    env.add_overload(
        "jsonpatch.escapeKey",
        "string",
        vec![STRING_TYPE],
        escape_key,
    )?;

    let sets: [(&str, Function); 3] = [
        ("sets.contains", |pair| relate(pair, includes)),
        ("sets.equivalent", |pair| {
            relate(pair, |one, other| {
                includes(one, other) && includes(other, one)
            })
        }),
        ("sets.intersects", |pair| {
            relate(pair, |one, other| {
                other.iter().any(|item| has(one, &**item))
            })
        }),
    ];
    for (name, function) in sets {
        env.add_overload(name, name, any(2), function)?;
    }
    let list_methods: [(&str, usize, Function); 8] = [
        ("first", 0, |list| end(list, false)),
        ("last", 0, |list| end(list, true)),
        ("isSorted", 0, is_sorted),
        ("sum", 0, sum),
        ("min", 0, |list| extreme("min", Ordering::Less, list)),
        ("max", 0, |list| extreme("max", Ordering::Greater, list)),
        ("indexOf", 1, index_of),
        ("lastIndexOf", 1, last_index_of),
    ];
    for (name, arguments, method) in list_methods {
        let id = format!("list.{name}");
        env.add_member_overload(name, &id, LIST_TYPE, any(arguments), method)?;
    }
    Ok(Arc::new(env))
}

/// `count` parameters of any type.
pub fn any(count: usize) -> Vec<Type> {
    (0..count).map(|_| DYN_TYPE).collect()
}

/// Calls a qualified function, or a method of the first operand. The crate lends out its methods
/// only by way of the interpreter.
pub fn call<'b, 'v>(name: &str, operands: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let env = environment().map_err(|error| ExecutionError::InternalError(error.message))?;
    let mut context = Context::with_env(env.0);
    let mut args = Vec::new();
    for (variable, operand) in ["a", "b", "c", "d"].into_iter().zip(operands) {
        context.add_variable_as_val(variable, operand.into_owned());
        args.push(node(Expr::Ident(variable.to_owned())));
    }
    let call = node(Expr::Call(CallExpr {
        func_name: name.to_owned(),
        target: (!name.contains('.')).then(|| Box::new(args.remove(0))),
        args,
    }));
    let result = cel::Value::resolve_val(&call, &context)?.into_owned();
    Ok(CowVal::Owned(result))
}

pub fn unpack<'b, 'v, const N: usize>(
    arguments: Arguments<'b, 'v>,
) -> Result<[CowVal<'b, 'v>; N], ExecutionError> {
    let actual = arguments.len();
    let unpacked = arguments.try_into();
    unpacked.map_err(|_| ExecutionError::invalid_argument_count(N, actual))
}

pub fn cast<'b, 'v, T: FromVal<'b, 'v> + Val>(
    value: &'b (dyn Val + 'v),
) -> Result<&'b T, ExecutionError> {
    value
        .downcast_ref()
        .ok_or_else(|| ExecutionError::UnexpectedType {
            got: value.get_type().name().to_owned(),
            want: T::cel_type().name().to_owned(),
        })
}

fn env_variable<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let [env, name] = unpack(arguments)?;
    let name = cast::<CelString>(&*name)?;
    // The value borrows its text from the scope, so this copies none.
    let value = cast::<CelMap>(&*env)?.get(name).map(CowVal::into_owned);
    Ok(value.map_or_else(|_| CowVal::owned(CelString::from("")), CowVal::Owned))
}

fn label<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let [text] = unpack(arguments)?;
    let value = label_value(cast::<CelString>(&*text)?);
    Ok(CowVal::owned(CelString::from(value)))
}

fn escape_key<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let [key] = unpack(arguments)?;
    let token = json_patch::jsonptr::Token::new(cast::<CelString>(&*key)?.inner());
    Ok(CowVal::owned(CelString::from(token.encoded().to_owned())))
}

fn has(list: &CelList<'_>, wanted: &dyn Val) -> bool {
    list.inner().iter().any(|item| item.equals(wanted))
}

fn includes(whole: &CelList<'_>, part: &CelList<'_>) -> bool {
    part.inner().iter().all(|item| has(whole, &**item))
}

fn relate<'b, 'v>(
    arguments: Arguments<'b, 'v>,
    holds: fn(&CelList<'_>, &CelList<'_>) -> bool,
) -> Returned<'b, 'v> {
    let [one, other] = unpack(arguments)?;
    Ok(CowVal::owned(CelBool::from(holds(
        cast(&*one)?,
        cast(&*other)?,
    ))))
}

fn end<'b, 'v>(arguments: Arguments<'b, 'v>, is_last: bool) -> Returned<'b, 'v> {
    let [list] = unpack(arguments)?;
    let items = cast::<CelList>(&*list)?.inner();
    let item = if is_last { items.last() } else { items.first() };
    Ok(CowVal::owned(
        item.cloned()
            .map_or_else(CelOptional::none, CelOptional::of),
    ))
}

/// The message is left empty, since `Cause::redacted` words these by the function's name.
pub fn failure(function: &str) -> ExecutionError {
    ExecutionError::function_error(function, "")
}

fn compare(function: &str, a: &dyn Val, b: &dyn Val) -> Result<Ordering, ExecutionError> {
    a.as_comparer().ok_or_else(|| failure(function))?.compare(b)
}

fn is_sorted<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let [list] = unpack(arguments)?;
    for pair in cast::<CelList>(&*list)?.windows(2) {
        if compare("isSorted", &*pair[0], &*pair[1])?.is_gt() {
            return Ok(CowVal::owned(CelBool::from(false)));
        }
    }
    Ok(CowVal::owned(CelBool::from(true)))
}

fn sum<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let [list] = unpack(arguments)?;
    let mut total: Option<Box<dyn Val + 'v>> = None;
    for item in cast::<CelList>(&*list)?.inner() {
        let is_number = matches!(
            item.get_type().kind(),
            Kind::Int | Kind::UInt | Kind::Double
        );
        let adder = item.as_adder().filter(|_| is_number);
        let adder = adder.ok_or_else(|| failure("sum"))?;
        total = Some(match total {
            Some(total) => adder.add(&*total)?.into_owned(),
            None => item.clone(),
        });
    }
    Ok(total.map_or_else(|| CowVal::owned(CelInt::from(0)), CowVal::Owned))
}

fn extreme<'b, 'v>(name: &str, wanted: Ordering, arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let [list] = unpack(arguments)?;
    let items = cast::<CelList>(&*list)?.inner();
    let (mut best, rest) = items.split_first().ok_or_else(|| failure(name))?;
    for item in rest {
        if compare(name, &**item, &**best)? == wanted {
            best = item;
        }
    }
    Ok(CowVal::Owned(best.clone()))
}

fn index_of<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let [list, wanted] = unpack(arguments)?;
    let mut items = cast::<CelList>(&*list)?.inner().iter();
    Ok(position(items.position(|item| item.equals(&*wanted))))
}

fn last_index_of<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let [list, wanted] = unpack(arguments)?;
    let mut items = cast::<CelList>(&*list)?.inner().iter();
    Ok(position(items.rposition(|item| item.equals(&*wanted))))
}

fn position<'b, 'v>(index: Option<usize>) -> CowVal<'b, 'v> {
    let index = index.and_then(|index| i64::try_from(index).ok());
    CowVal::owned(CelInt::from(index.unwrap_or(-1)))
}
