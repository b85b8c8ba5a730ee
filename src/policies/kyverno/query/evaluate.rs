//! Walks the tree of an expression. A missing key is an error along a plain path, and null elsewhere.

use std::borrow::Cow;

use jmespath::ast::{Ast, Comparator, KeyValuePair};
use serde_json::{Map, Value};

use crate::policies::kyverno::{
    budget::NODE_BYTES,
    error::Cause,
    functions::{self, Call},
    scope::Scope,
};
use crate::text::json::{self, Json};

type Found<'a> = Result<Cow<'a, Value>, Cause>;

const NULL: Cow<'static, Value> = Cow::Owned(Value::Null);

#[derive(Clone, Copy)]
pub struct Evaluator<'a> {
    pub scope: Scope<'a>,
    pub text: &'a str,
}

impl<'a> Evaluator<'a> {
    /// With no subject, names are variables. Each arm is one call, which keeps this frame small.
    pub fn evaluate(&self, node: &Ast, subject: Option<&'a Value>) -> Found<'a> {
        match node {
            Ast::Identity { .. } => Ok(subject.map_or(NULL, Cow::Borrowed)),
            Ast::Field { name, .. } => self.field(name, subject),
            Ast::Index { idx, .. } => Ok(index(*idx, subject)),
            Ast::Literal { value, .. } => self.literal(value),
            Ast::Subexpr { lhs, rhs, offset } => self.chain(lhs, rhs, *offset, subject),
            Ast::Or { lhs, rhs, .. } => self.or(lhs, rhs, subject),
            Ast::And { lhs, rhs, .. } => self.and(lhs, rhs, subject),
            Ast::Not { node, .. } => self.not(node, subject),
            Ast::Condition {
                predicate, then, ..
            } => self.filter(predicate, then, subject),
            Ast::Comparison {
                comparator,
                lhs,
                rhs,
                ..
            } => self.compare(comparator, lhs, rhs, subject),
            Ast::Projection { lhs, rhs, .. } => self.project(lhs, rhs, subject),
            Ast::ObjectValues { node, .. } => self.values(node, subject),
            Ast::Flatten { node, .. } => self.flatten(node, subject),
            Ast::Slice {
                start, stop, step, ..
            } => self.slice(*start, *stop, *step, subject),
            Ast::MultiList { elements, .. } => self.list(elements, subject),
            Ast::MultiHash { elements, .. } => self.hash(elements, subject),
            Ast::Function { name, args, .. } => self.call(name, args, subject),
            Ast::Expref { .. } => Err(Cause::Invalid("`&` can stand only before an argument")),
        }
    }

    fn lenient(&self, node: &Ast, subject: Option<&'a Value>) -> Found<'a> {
        match self.evaluate(node, subject) {
            Err(Cause::MissingKey) => Ok(NULL),
            found => found,
        }
    }

    /// For the left of `[]` and `*`, where Kyverno takes any failure for null.
    fn forgiving(&self, node: &Ast, subject: Option<&'a Value>) -> Found<'a> {
        match self.evaluate(node, subject) {
            Err(Cause::Call { .. } | Cause::MissingKey) => Ok(NULL),
            found => found,
        }
    }

    fn own(&self, found: Cow<'_, Value>) -> Result<Value, Cause> {
        match found {
            Cow::Borrowed(value) => Ok(self.scope.budget().copy(value)?),
            Cow::Owned(value) => {
                self.scope.budget().spend(NODE_BYTES)?;
                Ok(value)
            }
        }
    }

    fn collect<'v>(&self, items: impl Iterator<Item = &'v Value>) -> Found<'a> {
        let copies = items.map(|item| self.scope.budget().copy(item));
        Ok(Cow::Owned(copies.collect::<Result<_, _>>()?))
    }

    fn field(&self, name: &str, subject: Option<&'a Value>) -> Found<'a> {
        match subject {
            None => self.scope.variable(name),
            Some(Value::Object(fields)) => {
                fields.get(name).map(Cow::Borrowed).ok_or(Cause::MissingKey)
            }
            Some(_) => Ok(NULL),
        }
    }

    fn literal(&self, literal: &jmespath::Variable) -> Found<'a> {
        let value = functions::from_variable(literal);
        self.scope.budget().spend_on(&value, 0)?;
        Ok(Cow::Owned(value))
    }

    /// `a.b`, `a[0]`, `a[1:]` and `a | b` are one node in the tree.
    fn chain(
        &self,
        left: &Ast,
        right: &Ast,
        offset: usize,
        subject: Option<&'a Value>,
    ) -> Found<'a> {
        let operator = self.text.as_bytes().get(offset);
        if let (None, Some(b'.'), Ast::Field { name, .. }, Ast::Field { name: field, .. }) =
            (subject, operator, left, right)
            && name == "request"
        {
            return self.scope.request(field);
        }
        let is_slice = operator == Some(&b'[') && matches!(right, Ast::Projection { .. });
        let found = if is_slice || operator == Some(&b'|') {
            self.lenient(left, subject)
                .and_then(|left| self.continue_from(left, right))
        } else {
            return self
                .evaluate(left, subject)
                .and_then(|left| self.continue_from(left, right));
        };
        match found {
            Err(Cause::MissingKey) => Ok(NULL),
            found => found,
        }
    }

    fn continue_from(&self, left: Cow<'a, Value>, right: &Ast) -> Found<'a> {
        match left {
            Cow::Borrowed(left) => self.evaluate(right, Some(left)),
            Cow::Owned(left) => self
                .own(self.inner().evaluate(right, Some(&left))?)
                .map(Cow::Owned),
        }
    }

    /// The same evaluator, for a subject that does not outlive the caller.
    fn inner<'b>(&self) -> Evaluator<'b>
    where
        'a: 'b,
    {
        *self
    }

    fn or(&self, left: &Ast, right: &Ast, subject: Option<&'a Value>) -> Found<'a> {
        let left = self.lenient(left, subject)?;
        if is_true(&left) {
            Ok(left)
        } else {
            self.lenient(right, subject)
        }
    }

    fn and(&self, left: &Ast, right: &Ast, subject: Option<&'a Value>) -> Found<'a> {
        let left = self.lenient(left, subject)?;
        if is_true(&left) {
            self.evaluate(right, subject)
        } else {
            Ok(left)
        }
    }

    fn not(&self, node: &Ast, subject: Option<&'a Value>) -> Found<'a> {
        Ok(Cow::Owned(
            (!is_true(&*self.lenient(node, subject)?)).into(),
        ))
    }

    fn filter(&self, predicate: &Ast, then: &Ast, subject: Option<&'a Value>) -> Found<'a> {
        if is_true(&*self.lenient(predicate, subject)?) {
            self.lenient(then, subject)
        } else {
            Ok(NULL)
        }
    }

    fn compare(
        &self,
        comparator: &Comparator,
        left: &Ast,
        right: &Ast,
        subject: Option<&'a Value>,
    ) -> Found<'a> {
        let (left, right) = (self.lenient(left, subject)?, self.lenient(right, subject)?);
        self.scope.budget().check()?;
        let numbers = left.as_f64().zip(right.as_f64());
        let answer = match comparator {
            Comparator::Equal => Some(json::equal(&left, &right)),
            Comparator::NotEqual => Some(!json::equal(&left, &right)),
            Comparator::LessThan => numbers.map(|(l, r)| l < r),
            Comparator::LessThanEqual => numbers.map(|(l, r)| l <= r),
            Comparator::GreaterThan => numbers.map(|(l, r)| l > r),
            Comparator::GreaterThanEqual => numbers.map(|(l, r)| l >= r),
        };
        Ok(Cow::Owned(answer.into()))
    }

    fn project(&self, list: &Ast, each: &Ast, subject: Option<&'a Value>) -> Found<'a> {
        let list = match each {
            Ast::Condition { .. } => self.forgiving(list, subject)?,
            _ => self.lenient(list, subject)?,
        };
        let Value::Array(items) = &*list else {
            return Ok(NULL);
        };
        let results = self.map(each, items)?.into_iter();
        Ok(Cow::Owned(
            results.filter(|result| !result.is_null()).collect(),
        ))
    }

    fn map(&self, each: &Ast, items: &[Value]) -> Result<Vec<Value>, Cause> {
        let mut results = Vec::new();
        for item in items {
            results.push(self.own(self.inner().lenient(each, Some(item))?)?);
        }
        Ok(results)
    }

    fn values(&self, node: &Ast, subject: Option<&'a Value>) -> Found<'a> {
        match &*self.forgiving(node, subject)? {
            Value::Object(fields) => self.collect(fields.values()),
            _ => Ok(NULL),
        }
    }

    fn flatten(&self, node: &Ast, subject: Option<&'a Value>) -> Found<'a> {
        match &*self.forgiving(node, subject)? {
            Value::Array(items) => self.collect(items.iter().flat_map(|item| match item {
                Value::Array(inner) => inner.as_slice(),
                other => std::slice::from_ref(other),
            })),
            _ => Ok(NULL),
        }
    }

    fn slice(
        &self,
        start: Option<i32>,
        end: Option<i32>,
        step: i32,
        subject: Option<&'a Value>,
    ) -> Found<'a> {
        let Some(Value::Array(items)) = subject else {
            return Ok(NULL);
        };
        // Going backwards, a bound names the gap after its item instead of the one before.
        let shift = usize::from(step < 0);
        let gap = |bound: i32| match usize::try_from(bound) {
            Ok(forward) => (forward + shift).min(items.len()),
            Err(_) => (items.len() + shift).saturating_sub(bound.unsigned_abs() as usize),
        };
        let between = |low: Option<i32>, high: Option<i32>| {
            let range = low.map_or(0, gap)..high.map_or(items.len(), gap);
            items.get(range).unwrap_or_default().iter()
        };
        let stride = step.unsigned_abs() as usize;
        match step {
            0 => Err(Cause::Invalid("the step of a slice cannot be 0")),
            1.. => self.collect(between(start, end).step_by(stride)),
            _ => self.collect(between(end, start).rev().step_by(stride)),
        }
    }

    fn list(&self, elements: &[Ast], subject: Option<&'a Value>) -> Found<'a> {
        if subject.is_some_and(Value::is_null) {
            return Ok(NULL);
        }
        let mut items = Vec::new();
        for element in elements {
            items.push(self.own(self.lenient(element, subject)?)?);
        }
        Ok(Cow::Owned(items.into()))
    }

    fn hash(&self, pairs: &[KeyValuePair], subject: Option<&'a Value>) -> Found<'a> {
        if subject.is_some_and(Value::is_null) {
            return Ok(NULL);
        }
        let mut fields = Map::new();
        for KeyValuePair { key, value } in pairs {
            self.scope.budget().spend(key.len())?;
            fields.insert(key.clone(), self.own(self.lenient(value, subject)?)?);
        }
        Ok(Cow::Owned(fields.into()))
    }

    fn call(&self, name: &str, nodes: &[Ast], subject: Option<&'a Value>) -> Found<'a> {
        let mut arguments = Vec::new();
        let mut each = None;
        for node in nodes {
            match node {
                Ast::Expref { ast, .. } if each.is_none() => each = Some(ast),
                _ => arguments.push(self.lenient(node, subject)?),
            }
        }
        // A function that takes `&each` only ever runs it on the items of its list.
        let mapped = match (each, arguments.first()) {
            (Some(each), Some(list)) => Some(self.map(each, list.items())?),
            _ => None,
        };
        let call = Call {
            name,
            arguments: &arguments,
            mapped: mapped.as_deref(),
            budget: self.scope.budget(),
            now: self.scope.now(),
        };
        call.run().map(Cow::Owned)
    }
}

fn index(index: i32, subject: Option<&Value>) -> Cow<'_, Value> {
    let items = subject.map_or(&[][..], Json::items);
    let from_end = || items.len().checked_sub(index.unsigned_abs() as usize);
    let position = usize::try_from(index).ok().or_else(from_end);
    position
        .and_then(|at| items.get(at))
        .map_or(NULL, Cow::Borrowed)
}

fn is_true(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(answer) => *answer,
        Value::Number(_) => true,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
    }
}
