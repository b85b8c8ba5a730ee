//! Required node affinity is ANDed. Its terms are ORed, so appending one would loosen it.

use std::collections::HashSet;

use serde_json::Value;

use super::{Error, union};
use crate::{
    model::{budget, pod},
    text::json::Json,
};

/// Each AND multiplies the terms, so a few rules could otherwise make millions.
pub const MAX_TERMS: usize = 256;
const REQUIREMENT_LISTS: [&str; 2] = ["matchExpressions", "matchFields"];

/// Makes the pod's nodes satisfy one of `terms` as well.
pub fn require_terms(pod: &mut Value, terms: &[Value]) -> Result<(), Error> {
    and(pod.make(&pod::REQUIRED_TERMS).make_list(), terms)
}

pub fn and(terms: &mut Vec<Value>, new: &[Value]) -> Result<(), Error> {
    if terms.len().max(new.len()) > MAX_TERMS {
        return Err(Error::TooManyTerms);
    }
    if terms.is_empty() || new.is_empty() {
        return Ok(union::add(terms, new.to_vec())?);
    }
    let weight = |terms: &[Value]| terms.iter().map(budget::weight).sum::<usize>();
    budget::spend(weight(terms) + weight(new) * terms.len())?;
    let alternatives: Vec<_> = new.iter().map(requirements).collect();
    let mut product = Vec::new();
    for term in terms.iter() {
        let has = requirements(term);
        // An empty term matches no node, and must go on doing so.
        if has.is_empty()
            || alternatives
                .iter()
                .any(|needs| !needs.is_empty() && needs.is_subset(&has))
        {
            product.push(term.clone());
        } else {
            budget::keep(weight(new) + budget::weight(term) * (new.len() - 1))?;
            for (other, needs) in new.iter().zip(&alternatives) {
                product.push(if needs.is_empty() {
                    other.clone()
                } else {
                    both(term, other)?
                });
            }
        }
        if product.len() > MAX_TERMS {
            return Err(Error::TooManyTerms);
        }
    }
    terms.clear();
    Ok(union::add(terms, product)?)
}

fn requirements(term: &Value) -> HashSet<(&'static str, Value)> {
    let of = |list| {
        term[list]
            .items()
            .iter()
            .map(move |requirement| (list, union::canonical(requirement)))
    };
    REQUIREMENT_LISTS.into_iter().flat_map(of).collect()
}

fn both(term: &Value, other: &Value) -> Result<Value, Error> {
    let mut term = term.clone();
    for list in REQUIREMENT_LISTS
        .into_iter()
        .filter(|list| !other[list].items().is_empty())
    {
        union::add(term.make(&[list]).make_list(), other[list].items().to_vec())?;
    }
    Ok(term)
}
