//! The variables that an expression can read.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::time::SystemTime;

use serde_json::{Map, Value, json};

use super::budget::Budget;
use super::error::{Cause, Error};
use super::{Request, images};
use crate::patch::writes::Writes;

const REQUEST_FIELDS: [&str; 10] = [
    "kind",
    "name",
    "namespace",
    "object",
    "oldObject",
    "operation",
    "requestKind",
    "requestResource",
    "resource",
    "userInfo",
];

/// One rule at work on one pod.
pub struct Run<'a> {
    pub budget: Budget,
    request: &'a Request<'a>,
    images: OnceCell<Value>,
}

impl<'a> Run<'a> {
    pub fn new(request: &'a Request<'a>) -> Self {
        Self {
            budget: Budget::new(),
            request,
            images: OnceCell::new(),
        }
    }
}

/// A `context` variable or a loop's element. One that failed is an error only where it is read.
pub struct Binding<'a> {
    pub name: Cow<'a, str>,
    pub value: Result<Cow<'a, Value>, Error>,
}

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    run: &'a Run<'a>,
    object: &'a Value,
    bindings: &'a [Binding<'a>],
    outer: Option<&'a Scope<'a>>,
}

impl<'a> Scope<'a> {
    pub fn new(run: &'a Run<'a>, object: &'a Value) -> Self {
        Self {
            run,
            object,
            bindings: &[],
            outer: None,
        }
    }

    pub fn with_bindings(&'a self, bindings: &'a [Binding<'a>]) -> Self {
        Self {
            bindings,
            outer: Some(self),
            ..*self
        }
    }

    pub fn with_object(self, object: &'a Value) -> Self {
        Self { object, ..self }
    }

    pub fn budget(self) -> &'a Budget {
        &self.run.budget
    }

    pub fn now(self) -> SystemTime {
        self.run.request.now
    }

    pub fn writes(self) -> &'a Writes {
        self.run.request.writes
    }

    pub fn admission(self) -> &'a Request<'a> {
        self.run.request
    }

    pub fn namespace(self) -> &'a str {
        self.run.request.namespace
    }

    pub fn variable(self, name: &str) -> Result<Cow<'a, Value>, Cause> {
        match (self.bindings.iter().rfind(|b| b.name == name), self.outer) {
            (Some(binding), _) => match &binding.value {
                Ok(value) => Ok(Cow::Borrowed(value)),
                // Only the first cause is kept, so that a chain of variables makes no chain of errors.
                Err(Error::Evaluate {
                    cause: cause @ Cause::Variable(_),
                    ..
                }) => Err(cause.clone()),
                Err(error) => Err(Cause::Variable(Box::new(error.clone()))),
            },
            (None, Some(outer)) => outer.with_object(self.object).variable(name),
            (None, None) => self.built_in(name),
        }
    }

    fn built_in(self, name: &str) -> Result<Cow<'a, Value>, Cause> {
        let request = self.run.request;
        let account = || {
            let user = request.user_info["username"].as_str()?;
            user.strip_prefix("system:serviceaccount:")?.split_once(':')
        };
        Ok(Cow::Owned(match name {
            "images" => {
                let images = self
                    .run
                    .images
                    .get_or_init(|| images::of_pod(request.original));
                return Ok(Cow::Borrowed(images));
            }
            "serviceAccountNamespace" => account().unwrap_or_default().0.into(),
            "serviceAccountName" => account().unwrap_or_default().1.into(),
            "request" => {
                let mut fields = Map::new();
                for field in REQUEST_FIELDS {
                    if let Ok(value) = self.request(field) {
                        fields.insert(field.to_owned(), self.budget().copy(&value)?);
                    }
                }
                fields.into()
            }
            _ => return Err(Cause::MissingKey),
        }))
    }

    /// One field of `request`, without a copy of the pod.
    pub fn request(self, field: &str) -> Result<Cow<'a, Value>, Cause> {
        let request = self.run.request;
        Ok(Cow::Owned(match field {
            "object" => return Ok(Cow::Borrowed(self.object)),
            "userInfo" if !request.user_info.is_null() => {
                return Ok(Cow::Borrowed(request.user_info));
            }
            "oldObject" => Value::Null,
            "operation" => "CREATE".into(),
            "namespace" => request.namespace.into(),
            "name" => request.original["metadata"]["name"]
                .as_str()
                .unwrap_or_default()
                .into(),
            "kind" | "requestKind" => json!({"group": "", "version": "v1", "kind": "Pod"}),
            "resource" | "requestResource" => {
                json!({"group": "", "version": "v1", "resource": "pods"})
            }
            _ => return Err(Cause::MissingKey),
        }))
    }
}
