//! What only a policy's expressions have: `variables.name`, `Object{}` and `JSONPatch{}`.

use std::mem;

use cel::IdedExpr;
use cel::common::ast::{EntryExpr, Expr, LiteralValue, MapEntryExpr, MapExpr};

use super::{Compiler, Dialect};
use crate::expression::error::{CompileError, one_line};
use crate::expression::tree::{identifier, string};
use crate::text::diagnostic::did_you_mean;

const JSON_PATCH_FIELDS: [&str; 4] = ["op", "path", "from", "value"];
const JSON_PATCH_OPERATIONS: [&str; 6] = ["add", "remove", "replace", "move", "copy", "test"];

/// What the interpreter calls the policy's variable at this position.
pub fn composite_name(position: usize) -> String {
    format!("@variables{position}")
}

impl Compiler<'_> {
    /// Says whether `tree` was `variables.name`.
    pub(super) fn bind_composite(&mut self, tree: &mut IdedExpr) -> Result<bool, CompileError> {
        let (Dialect::Policy(names), Expr::Select(select)) = (self.dialect, &tree.expr) else {
            return Ok(false);
        };
        let is_variables = |name: &String| name == "variables" && !self.locals.contains(name);
        if select.test || !matches!(&select.operand.expr, Expr::Ident(name) if is_variables(name)) {
            return Ok(false);
        }
        let Some(position) = names.iter().rposition(|name| *name == select.field) else {
            let help = did_you_mean(&select.field, names.iter().map(String::as_str))
                .unwrap_or_else(|| {
                    "define it in `variables`, above any variable that reads it".to_owned()
                });
            let message = format!("unknown variable `variables.{}`", one_line(&select.field));
            return Err(CompileError::new(message).with_help(help));
        };
        if !self.composites.contains(&position) {
            self.composites.push(position);
        }
        *tree = identifier(&composite_name(position));
        Ok(true)
    }

    /// An object becomes a map. Its fields are checked when it is applied, since a policy may
    /// also build parts of other kinds than a Pod.
    pub(super) fn replace_struct(&self, tree: &mut IdedExpr) -> Result<(), CompileError> {
        let Expr::Struct(object) = &mut tree.expr else {
            return Ok(());
        };
        let is_patch = object.type_name == "JSONPatch";
        let is_known = is_patch || object.type_name.split('.').next() == Some("Object");
        if !is_known || matches!(self.dialect, Dialect::Rule) {
            let help = match self.dialect {
                Dialect::Rule => "write a map, as in `{'name': 'value'}`",
                Dialect::Policy(_) => {
                    "the types are `Object`, its parts such as `Object.spec`, and `JSONPatch`"
                }
            };
            let name = one_line(&object.type_name);
            return Err(CompileError::new(format!("unknown type `{name}`")).with_help(help));
        }
        let mut entries = mem::take(&mut object.entries);
        for entry in &mut entries {
            let EntryExpr::StructField(field) = &mut entry.expr else {
                continue;
            };
            if is_patch && !JSON_PATCH_FIELDS.contains(&field.field.as_str()) {
                let message = format!("`JSONPatch` has no field `{}`", one_line(&field.field));
                return Err(
                    CompileError::new(message).with_help("its fields are op, path, from and value")
                );
            }
            if is_patch
                && field.field == "op"
                && let Expr::Literal(LiteralValue::String(op)) = &field.value.expr
                && !JSON_PATCH_OPERATIONS.contains(&op.inner())
            {
                let message = format!("JSON Patch has no operation `{}`", one_line(op.inner()));
                return Err(CompileError::new(message).with_help(format!(
                    "its operations are {}",
                    JSON_PATCH_OPERATIONS.join(", ")
                )));
            }
            entry.expr = EntryExpr::MapEntry(MapEntryExpr {
                key: string(&field.field),
                value: mem::take(&mut field.value),
                optional: field.optional,
            });
        }
        tree.expr = Expr::Map(MapExpr { entries });
        Ok(())
    }
}
