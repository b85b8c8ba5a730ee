//! One entry of `any` or `all`: resources and subjects, of which all that are given must hold.

use serde_json::Value;
use wildmatch::WildMatch;

use crate::{
    model::{
        budget,
        context::{NAMESPACE_NAME_LABEL, Unread},
    },
    policies::kyverno::{
        Request,
        source::{Excerpt, Loaded},
        value,
    },
    text::{glob::worst_case, json::Json},
};

#[derive(Debug)]
pub struct Filter(Vec<(&'static str, Test)>);

#[derive(Debug)]
enum Test {
    /// Settled at load: we only ever see the creation of a Pod.
    Known(bool),
    Names(Vec<WildMatch>),
    Namespaces(Vec<WildMatch>),
    Metadata(&'static str, Vec<Requirement>),
    NamespaceLabels(Vec<Requirement>),
    Subjects(Vec<Subject>),
}

/// Holds if having such an entry is as `wanted`. No `values` means any value.
#[derive(Debug)]
struct Requirement {
    key: WildMatch,
    values: Option<Vec<WildMatch>>,
    wanted: bool,
}

#[derive(Debug)]
enum Subject {
    User(WildMatch),
    Group(WildMatch),
}

pub fn may_take_pods(filter: &Excerpt<'_>) -> Loaded<bool> {
    let kinds = filter.field("resources").field("kinds");
    let answers = kinds.each(|kind| Ok(names_pods(kind.text()?)))?;
    Ok(answers.is_empty() || answers.contains(&true))
}

/// Reads `[[group/]version/]Kind[/subresource]`.
fn names_pods(selector: &str) -> bool {
    let fits = |pattern: &str, text| WildMatch::new(pattern).matches(text);
    let parts: Vec<&str> = selector.split(['/', '.']).collect();
    let shapes: [&[&str]; 6] = [
        &["Pod"],
        &["Pod", ""],
        &["v1", "Pod"],
        &["v1", "Pod", ""],
        &["", "v1", "Pod"],
        &["", "v1", "Pod", ""],
    ];
    shapes.iter().any(|shape| {
        shape.len() == parts.len()
            && parts
                .iter()
                .zip(*shape)
                .all(|(part, text)| fits(part, text))
    })
}

impl Filter {
    pub fn load(filter: &Excerpt<'_>) -> Loaded<Self> {
        if !may_take_pods(filter)? {
            return Ok(Self(vec![("kinds", Test::Known(false))]));
        }
        for key in ["roles", "clusterRoles"] {
            if given(filter, key).is_some() {
                return Err(filter
                    .field(key)
                    .error(format!(
                        "`{key}` is not supported: podtailor does not read role bindings"
                    ))
                    .with_help("name the requesters in `subjects`"));
            }
        }
        let resources = filter.field("resources");
        resources.only_keys(&RESOURCE_TESTS.map(|(key, _)| key))?;
        let mut tests = Vec::new();
        for (key, load) in RESOURCE_TESTS {
            if let Some(source) = given(&resources, key) {
                tests.push((key, load(&source)?));
            }
        }
        if let Some(subjects) = given(filter, "subjects") {
            tests.push(("subjects", Test::Subjects(subjects.each(subject)?)));
        }
        Ok(Self(tests))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn takes_creation(&self) -> bool {
        let refuses = |test: &(_, _)| matches!(test, ("operations", Test::Known(false)));
        !self.0.iter().any(refuses)
    }

    pub fn reads_namespace(&self) -> bool {
        let reads = |(_, test): &(_, _)| matches!(test, Test::NamespaceLabels(all) if needs_all_labels(all));
        self.0.iter().any(reads)
    }

    /// The first key that does not hold.
    pub fn difference(
        &self,
        pod: &Value,
        request: &Request<'_>,
        any_subject: bool,
    ) -> Result<Option<&'static str>, Unread> {
        let metadata = &pod["metadata"];
        for (key, test) in &self.0 {
            let holds = match test {
                Test::Known(answer) => *answer,
                Test::Names(globs) => {
                    let name = metadata["name"].as_str().filter(|name| !name.is_empty());
                    let name = name.or(metadata["generateName"].as_str());
                    any_matches(globs, name.unwrap_or_default())
                }
                Test::Namespaces(globs) => any_matches(globs, request.namespace),
                Test::Metadata(field, all) => all.iter().all(|one| one.holds(&metadata[field])),
                Test::NamespaceLabels(all) => {
                    let namespace = request.labelled_namespace(needs_all_labels(all))?;
                    all.iter()
                        .all(|one| one.holds(&namespace["metadata"]["labels"]))
                }
                Test::Subjects(subjects) => {
                    any_subject || subjects.iter().any(|one| one.is(request.user_info))
                }
            };
            if !holds {
                return Ok(Some(key));
            }
        }
        Ok(None)
    }
}

type LoadTest = fn(&Excerpt<'_>) -> Loaded<Test>;

const RESOURCE_TESTS: [(&str, LoadTest); 8] = [
    ("kinds", |_| Ok(Test::Known(true))),
    ("operations", |list| {
        let operations = list.each(|one| one.one_of(&["CREATE", "UPDATE", "DELETE", "CONNECT"]))?;
        Ok(Test::Known(operations.contains(&"CREATE")))
    }),
    ("name", |name| Ok(Test::Names(vec![glob(name)?]))),
    ("names", |list| Ok(Test::Names(list.each(glob)?))),
    ("namespaces", |list| Ok(Test::Namespaces(list.each(glob)?))),
    ("annotations", |map| {
        Ok(Test::Metadata("annotations", entries(map)?))
    }),
    ("selector", |source| {
        Ok(Test::Metadata("labels", selector(source)?))
    }),
    ("namespaceSelector", |source| {
        selector(source).map(Test::NamespaceLabels)
    }),
];

/// An empty list or string says no more than an absent one.
fn given<'a>(parent: &Excerpt<'a>, key: &str) -> Option<Excerpt<'a>> {
    let empty = |value: &Value| value == "" || value.as_array().is_some_and(Vec::is_empty);
    parent.optional(key).filter(|field| !empty(field.value))
}

fn glob(source: &Excerpt<'_>) -> Loaded<WildMatch> {
    source.text().map(WildMatch::new)
}

fn any_matches(globs: &[WildMatch], text: &str) -> bool {
    globs.iter().any(|glob| matches(glob, text))
}

/// False once the budget is overdrawn, which fails the rule.
fn matches(glob: &WildMatch, text: &str) -> bool {
    budget::spend(worst_case(glob, text)).is_ok() && glob.matches(text)
}

fn entries(map: &Excerpt<'_>) -> Loaded<Vec<Requirement>> {
    let entry = |key| {
        Ok(Requirement {
            key: WildMatch::new(key),
            values: Some(vec![glob(&map.field(key))?]),
            wanted: true,
        })
    };
    map.keys()?.map(entry).collect()
}

fn selector(selector: &Excerpt<'_>) -> Loaded<Vec<Requirement>> {
    selector.only_keys(&["matchLabels", "matchExpressions"])?;
    let mut requirements = entries(&selector.field("matchLabels"))?;
    requirements.extend(selector.field("matchExpressions").each(|expression| {
        expression.only_keys(&["key", "operator", "values"])?;
        let operator = expression.field("operator");
        let operator = operator.one_of(&["In", "NotIn", "Exists", "DoesNotExist"])?;
        let values = expression.field("values").each(glob)?;
        Ok(Requirement {
            key: WildMatch::new(expression.required_text("key")?),
            values: matches!(operator, "In" | "NotIn").then_some(values),
            wanted: matches!(operator, "In" | "Exists"),
        })
    })?);
    Ok(requirements)
}

fn needs_all_labels(requirements: &[Requirement]) -> bool {
    requirements
        .iter()
        .any(|one| one.key.pattern() != NAMESPACE_NAME_LABEL)
}

fn subject(subject: &Excerpt<'_>) -> Loaded<Subject> {
    let name = subject.required_text("name")?;
    Ok(
        match subject
            .field("kind")
            .one_of(&["User", "Group", "ServiceAccount"])?
        {
            "User" => Subject::User(WildMatch::new(name)),
            "Group" => Subject::Group(WildMatch::new(name)),
            _ => {
                let namespace = subject.required_text("namespace")?;
                Subject::User(WildMatch::new(&format!(
                    "system:serviceaccount:{namespace}:{name}"
                )))
            }
        },
    )
}

impl Requirement {
    fn holds(&self, map: &Value) -> bool {
        let found = map.as_object().into_iter().flatten().any(|(key, value)| {
            let fits = |globs: &Vec<_>| any_matches(globs, &value::text(value));
            matches(&self.key, key) && self.values.as_ref().is_none_or(fits)
        });
        found == self.wanted
    }
}

impl Subject {
    fn is(&self, user_info: &Value) -> bool {
        let fits = |glob: &WildMatch, name: &Value| name.as_str().is_some_and(|n| matches(glob, n));
        match self {
            Self::User(glob) => fits(glob, &user_info["username"]),
            Self::Group(glob) => user_info["groups"]
                .items()
                .iter()
                .any(|group| fits(glob, group)),
        }
    }
}
