//! `matchConditions`: CEL expressions that must all be true.

use super::source::{Excerpt, Loaded};
use crate::expression::{
    Error,
    policy::{Evaluation, Expression, Input, Inputs, Variables},
};

#[derive(Debug, Default)]
pub struct MatchConditions(Vec<(String, Expression)>);

impl MatchConditions {
    pub fn load(list: &Excerpt<'_>, variables: &Variables) -> Loaded<Self> {
        let conditions = list.each(|condition| {
            condition.only_keys(&["name", "expression"])?;
            Ok((
                condition.required_text("name")?.to_owned(),
                condition.expression(variables)?,
            ))
        });
        conditions.map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn reads(&self, input: Input) -> bool {
        self.0.iter().any(|(_, expression)| expression.reads(input))
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        self.0.iter().map(|(_, expression)| expression)
    }

    /// Why the policy is skipped. A false condition outweighs one that fails.
    pub fn unmet<'v>(
        &self,
        evaluation: &mut Evaluation<'_, 'v>,
        inputs: Inputs<'v>,
    ) -> Result<Option<String>, Error> {
        let mut failure = None;
        for (name, expression) in &self.0 {
            match evaluation.holds(expression, inputs) {
                Ok(true) => {}
                Ok(false) => {
                    return Ok(Some(format!(
                        "the match condition `{}` is false",
                        name.escape_debug()
                    )));
                }
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        failure.map_or(Ok(None), Err)
    }
}
