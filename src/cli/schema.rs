//! `podtailor schema`: the rule types' own schema, with the Pod's added as a patch may spell it.

use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use crate::{
    patch::{
        json_patch::Spec as OperationSpec,
        schema::{DIRECTIVE, ListMerge, POD, Shape},
    },
    rules::RulesFile,
    text::json::Json,
};

pub fn rules_file() -> Value {
    // Draft 7 is the newest that editors' YAML support reads.
    let mut generator = SchemaSettings::draft07().into_generator();
    let operation = generator.subschema_for::<OperationSpec>();
    let mut schema = generator.into_root_schema_for::<RulesFile>().to_value();
    *schema.make(&["patternProperties"]) = json!({"^(x-|\\.|\\$schema$)": true});

    let definitions = schema.make(&["definitions"]).make_map();
    let pod = part(&POD, "", definitions);
    definitions.insert("PodPatch".to_owned(), pod);
    definitions.insert(
        "scalar".to_owned(),
        json!({"type": ["string", "number", "boolean", "null"]}),
    );
    definitions.insert(
        "directive".to_owned(),
        json!({"enum": ["replace", "delete", "merge"]}),
    );
    definitions.insert(
        "Operations".to_owned(),
        json!({"type": ["array", "string"], "items": operation}),
    );
    // Kubernetes' own words for its selector would be all that this file took from elsewhere.
    for (_, definition) in definitions
        .iter_mut()
        .filter(|(name, _)| name.starts_with("io.k8s."))
    {
        definition.unset("description");
        definition
            .make(&["properties"])
            .make_map()
            .values_mut()
            .for_each(|property| drop(property.unset("description")));
    }
    schema
}

fn reference(name: &str) -> Value {
    json!({"$ref": format!("#/definitions/{name}")})
}

/// Any value may also be null or an expression. Unknown fields are left to `check`, since a rule may allow them.
fn part(shape: &Shape, field: &str, definitions: &mut Map<String, Value>) -> Value {
    let or_expression =
        |kind: &str| json!({"type": [kind, "string", "null"], "pattern": "\\$\\{\\{"});
    match shape {
        Shape::Any => json!(true),
        Shape::Text
        | Shape::LabelValue
        | Shape::Bool
        | Shape::Quantity
        | Shape::IntegerOrText
        | Shape::Integer { .. } => reference("scalar"),

        Shape::Choice(choices) => json!({"type": ["string", "null"], "examples": choices[..]}),
        Shape::List(item) | Shape::OneOrMany(item) => {
            let mut list = or_expression("array");
            *list.make(&["items"]) = if item.name().is_empty() {
                json!(true)
            } else {
                part(item, "", definitions)
            };
            if let Some(key) = ListMerge::of(field, shape).key() {
                *list.make(&["x-kubernetes-patch-merge-key"]) = key.into();
            }
            list
        }
        Shape::Map(value) => {
            let mut map = or_expression("object");
            *map.make(&["additionalProperties"]) = part(value, "", definitions);
            map
        }
        Shape::Struct(of) => {
            let name = format!("pod.{}", of.name);
            if !definitions.contains_key(&name) {
                let mut definition = or_expression("object");
                *definition.make(&["properties"]) = of
                    .fields
                    .iter()
                    .map(|(field, shape)| (field.clone(), part(shape, field, definitions)))
                    .collect();
                *definition.make(&["properties", DIRECTIVE]) = reference("directive");
                definitions.insert(name.clone(), definition);
            }
            reference(&name)
        }
    }
}
