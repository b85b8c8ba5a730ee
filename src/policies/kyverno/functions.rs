//! The functions of an expression: JMESPath's own, and those that Kyverno adds.

mod arithmetic;
mod collections;
mod regexes;
mod strings;

use std::borrow::Cow;

use jmespath::{Context, DEFAULT_RUNTIME, Rcvar, Variable};
use serde_json::{Map, Value};

use super::budget::Budget;
use super::error::Cause;
use super::value;

const WRONG_TYPE: &str = "an argument is missing from the pod or has the wrong type";

type Returned = Result<Value, Cause>;

/// A name, how many arguments it takes besides an `&expression`, and its body.
type Function = (&'static str, usize, fn(&Call<'_>) -> Returned);

fn find(name: &str) -> Option<&'static Function> {
    [
        arithmetic::ALL,
        collections::ALL,
        regexes::ALL,
        strings::ALL,
    ]
    .into_iter()
    .flatten()
    .find(|(known, ..)| *known == name)
}

pub fn exists(name: &str) -> bool {
    find(name).is_some() || DEFAULT_RUNTIME.get_function(name).is_some()
}

/// The crate's numbers may be `2.0` where the Pod schema needs `2`.
pub fn from_variable(variable: &Variable) -> Value {
    match variable {
        Variable::Null | Variable::Expref(_) => Value::Null,
        Variable::Bool(answer) => (*answer).into(),
        Variable::String(text) => text.as_str().into(),
        Variable::Number(number) if number.is_f64() => {
            number.as_f64().and_then(value::number).unwrap_or_default()
        }
        Variable::Number(number) => number.clone().into(),
        Variable::Array(items) => items.iter().map(|item| from_variable(item)).collect(),
        Variable::Object(fields) => fields
            .iter()
            .map(|(key, v)| (key, from_variable(v)))
            .collect(),
    }
}

pub struct Call<'a> {
    pub name: &'a str,
    pub arguments: &'a [Cow<'a, Value>],
    /// What an `&expression` gave for each item of the first argument.
    pub mapped: Option<&'a [Value]>,
    pub budget: &'a Budget,
    pub now: std::time::SystemTime,
}

impl Call<'_> {
    /// A function whose result can be far larger than its arguments pays for it beforehand as well.
    pub fn run(&self) -> Returned {
        let result = match find(self.name) {
            Some((_, arity, body)) if *arity == self.arguments.len() => body(self)?,
            Some(_) => return Err(self.fail("the number of arguments is wrong")),
            None => self.run_standard()?,
        };
        self.budget.spend_on(&result, 0)?;
        Ok(result)
    }

    fn run_standard(&self) -> Returned {
        let mut arguments = Vec::new();
        for argument in self.arguments {
            self.budget.spend_on(argument, 0)?;
            let variable = Variable::try_from(&**argument).map_err(|_| self.fail(WRONG_TYPE))?;
            arguments.push(Rcvar::new(variable));
        }
        let mut context = Context::new("", &DEFAULT_RUNTIME);
        let function = DEFAULT_RUNTIME.get_function(self.name);
        let result = function.and_then(|function| function.evaluate(&arguments, &mut context).ok());
        Ok(from_variable(
            &*result.ok_or_else(|| self.fail(WRONG_TYPE))?,
        ))
    }

    fn fail(&self, cause: &'static str) -> Cause {
        let function = self.name.to_owned();
        Cause::Call { function, cause }
    }

    fn any(&self, position: usize) -> &Value {
        self.arguments
            .get(position)
            .map_or(&Value::Null, |argument| argument)
    }

    fn typed<T>(&self, argument: Option<T>) -> Result<T, Cause> {
        argument.ok_or_else(|| self.fail(WRONG_TYPE))
    }

    fn string(&self, position: usize) -> Result<&str, Cause> {
        self.typed(self.any(position).as_str())
    }

    /// A string, or a number as one.
    fn text(&self, position: usize) -> Result<Cow<'_, str>, Cause> {
        let argument = self.any(position);
        self.typed((argument.is_string() || argument.is_number()).then(|| value::text(argument)))
    }

    fn number(&self, position: usize) -> Result<f64, Cause> {
        self.typed(self.any(position).as_f64())
    }

    fn integer(&self, position: usize) -> Result<i64, Cause> {
        self.typed(value::whole(self.number(position)?.trunc()))
    }

    fn list(&self, position: usize) -> Result<&[Value], Cause> {
        self.typed(self.any(position).as_array().map(Vec::as_slice))
    }

    fn object(&self, position: usize) -> Result<&Map<String, Value>, Cause> {
        self.typed(self.any(position).as_object())
    }
}
