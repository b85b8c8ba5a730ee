//! `preconditions`: `any` and `all`, or the older bare list.

use super::error::Error;
use super::operators::Operator;
use super::scope::Scope;
use super::source::{Excerpt, Loaded};
use super::template::Template;

#[derive(Debug)]
pub struct Conditions {
    any: Option<Vec<Condition>>,
    all: Vec<Condition>,
}

#[derive(Debug)]
struct Condition {
    key: Template,
    operator: Operator,
    value: Template,
    /// What to say when it does not hold, in the policy's own words.
    unmet: String,
}

impl Conditions {
    pub fn load(source: &Excerpt<'_>) -> Loaded<Self> {
        if source.value.is_array() {
            let all = source.each(Condition::load)?;
            return Ok(Self { any: None, all });
        }
        source.only_keys(&["any", "all"])?;
        let any = source.optional("any").map(|any| any.each(Condition::load));
        Ok(Self {
            any: any.transpose()?,
            all: source.field("all").each(Condition::load)?,
        })
    }

    /// Why they do not hold, if they do not.
    pub fn unmet(&self, scope: Scope<'_>) -> Result<Option<&str>, Error> {
        if let Some(any) = &self.any
            && first_that(true, any, scope)?.is_none()
        {
            return Ok(Some("none of `preconditions.any` holds"));
        }
        Ok(first_that(false, &self.all, scope)?.map(|condition| condition.unmet.as_str()))
    }
}

/// Those after it are not evaluated, so one condition can guard the next.
fn first_that<'a>(
    holds: bool,
    conditions: &'a [Condition],
    scope: Scope<'_>,
) -> Result<Option<&'a Condition>, Error> {
    for condition in conditions {
        let (key, value) = (condition.key.render(scope)?, condition.value.render(scope)?);
        if condition.operator.holds(&key, &value, scope.budget()) == holds {
            return Ok(Some(condition));
        }
    }
    Ok(None)
}

impl Condition {
    fn load(source: &Excerpt<'_>) -> Loaded<Self> {
        source.only_keys(&["key", "operator", "value", "message"])?;
        let name = source.required_text("operator")?;
        let operator = Operator::named(name).ok_or_else(|| {
            let unknown = source
                .field("operator")
                .error(format!("unknown operator `{name}`"));
            unknown.with_help(format!("the operators are {}", Operator::names()))
        })?;
        let (key, value) = (source.field("key"), source.field("value"));
        Ok(Self {
            key: Template::load(&key)?,
            operator,
            value: Template::load(&value)?,
            unmet: format!(
                "the precondition {} {name} {} does not hold",
                key.value, value.value
            ),
        })
    }
}
