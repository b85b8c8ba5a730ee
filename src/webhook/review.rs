//! AdmissionReview on the wire. kube's own types lose the uid of a bad object, and write the patch as numbers.

use std::fmt;

use axum::{
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::{Map, Value};

use crate::{patch::diff::Operation, text::json::Json};

/// The API server cuts a longer warning.
const MAX_WARNING_CHARS: usize = 256;
/// It drops those past 4,096 characters in all.
const MAX_WARNINGS: usize = 16;

/// A value takes hundreds of bytes once parsed, so a limit on bytes alone would not bound memory.
/// The recorded pods have under 1,000.
const MAX_VALUES: usize = 100_000;

#[derive(Deserialize)]
struct Review<T> {
    request: T,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub uid: String,
    kind: Kind,
    pub operation: String,
    sub_resource: Option<String>,
    namespace: Option<String>,
    #[serde(default)]
    pub user_info: Value,
    /// Less its `managedFields`, which are a third of the text and which no patch of ours touches.
    #[serde(default, deserialize_with = "without_managed_fields")]
    pub object: Value,
    #[serde(default, deserialize_with = "without_managed_fields")]
    pub old_object: Value,
    dry_run: Option<bool>,
}

#[derive(Deserialize)]
struct Kind {
    #[serde(default)]
    group: String,
    kind: String,
}

/// Enough of a request to answer it.
#[derive(Deserialize)]
struct Envelope {
    uid: String,
    operation: Option<String>,
}

/// A request that could not be read.
#[derive(Debug)]
pub struct Refusal {
    uid: Option<String>,
    /// Whatever is not a creation is none of our business, readable or not.
    is_harmless: bool,
    /// Never quotes the request, since it is logged.
    pub reason: String,
}

impl Request {
    pub fn parse(body: &[u8]) -> Result<Self, Refusal> {
        let reason = match Self::read(body) {
            Ok(request) => return Ok(request),
            Err(reason) => reason,
        };
        let envelope = serde_json::from_slice::<Review<Envelope>>(body)
            .ok()
            .map(|review| review.request);
        let operation = envelope
            .as_ref()
            .and_then(|envelope| envelope.operation.as_deref());
        Err(Refusal {
            is_harmless: matches!(operation, Some("UPDATE" | "DELETE" | "CONNECT")),
            uid: envelope.map(|envelope| envelope.uid),
            reason: format!("not a usable AdmissionReview: {reason}"),
        })
    }

    fn read(body: &[u8]) -> Result<Self, String> {
        // A value and its separator take two bytes at least.
        if body.len() > 2 * MAX_VALUES && count_values(body) > MAX_VALUES {
            return Err(format!("more than the limit of {MAX_VALUES} values"));
        }
        // Checked whole, which is quicker than string by string.
        let text = str::from_utf8(body).map_err(|error| error.to_string())?;
        let Review::<Self> { request } =
            serde_json::from_str(text).map_err(|error| describe(&error))?;
        let is_whole = request.object["metadata"].is_object()
            && request.object["spec"]["containers"].is_array();
        if request.creation() == Some(("", "Pod")) && !is_whole {
            return Err("request.object is not a Pod with metadata and spec.containers".to_owned());
        }
        Ok(request)
    }

    /// The group and kind of what is being created.
    pub fn creation(&self) -> Option<(&str, &str)> {
        let is_creation =
            self.operation == "CREATE" && self.sub_resource.as_deref().is_none_or(str::is_empty);
        is_creation.then_some((&self.kind.group, &self.kind.kind))
    }

    pub fn kind(&self) -> &str {
        &self.kind.kind
    }

    pub fn namespace(&self) -> &str {
        self.namespace
            .as_deref()
            .unwrap_or_else(|| self.object["metadata"]["namespace"].text())
    }

    pub fn is_dry_run(&self) -> bool {
        self.dry_run == Some(true)
    }
}

/// Counts the brackets and commas outside strings.
fn count_values(json: &[u8]) -> usize {
    let (mut count, mut in_string, mut bytes) = (0, false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => in_string = !in_string,
            b'{' | b'[' | b',' if !in_string => count += 1,
            _ => {}
        }
    }
    count
}

/// serde quotes a value of the wrong type, which may be a secret.
fn describe(error: &serde_json::Error) -> String {
    let message = error.to_string();
    match message.rsplit_once(", expected ") {
        Some((_, expected)) if error.is_data() => format!("expected {expected}"),
        _ => message.replace(
            "recursion limit exceeded",
            "nested deeper than the limit of 128 levels",
        ),
    }
}

impl Refusal {
    pub fn into_response(self) -> Response {
        match self.uid {
            Some(uid) if self.is_harmless => Answer::allow(&uid).into_response(),
            Some(uid) => Answer::refuse(&uid, StatusCode::BAD_REQUEST, self.reason).into_response(),
            None => (StatusCode::BAD_REQUEST, self.reason + "\n").into_response(),
        }
    }
}

fn without_managed_fields<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    Slim::deserialize(deserializer).map(|slim| slim.0)
}

/// An object or its metadata.
struct Slim(Value);

impl<'de> Deserialize<'de> for Slim {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Value::Null))
    }
}

impl<'de> Visitor<'de> for Slim {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Self, A::Error> {
        let mut map = Map::new();
        while let Some(key) = access.next_key::<String>()? {
            let value = match key.as_str() {
                "managedFields" => access.next_value::<IgnoredAny>().map(|_| None)?,
                "metadata" => Some(access.next_value::<Self>()?.0),
                _ => Some(access.next_value()?),
            };
            map.extend(value.map(|value| (key, value)));
        }
        Ok(Self(map.into()))
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer<'a> {
    uid: &'a str,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Status {
    code: u16,
    message: String,
}

impl<'a> Answer<'a> {
    pub fn allow(uid: &'a str) -> Self {
        Self {
            uid,
            allowed: true,
            ..Self::default()
        }
    }

    pub fn patch(uid: &'a str, operations: &[Operation<'_>]) -> Self {
        match serde_json::to_vec(operations) {
            Ok(json) => Self {
                patch_type: Some("JSONPatch"),
                patch: Some(BASE64_STANDARD.encode(json)),
                ..Self::allow(uid)
            },
            Err(error) => Self::refuse(
                uid,
                StatusCode::INTERNAL_SERVER_ERROR,
                format!("cannot write the patch: {error}"),
            ),
        }
    }

    pub fn deny(uid: &'a str, message: String) -> Self {
        Self::refuse(uid, StatusCode::FORBIDDEN, message)
    }

    pub fn refuse_for_now(uid: &'a str, message: String) -> Self {
        Self::refuse(uid, StatusCode::SERVICE_UNAVAILABLE, message)
    }

    fn refuse(uid: &'a str, code: StatusCode, message: String) -> Self {
        Self {
            uid,
            status: Some(Status {
                code: code.as_u16(),
                message,
            }),
            ..Self::default()
        }
    }

    /// The API server drops a warning that has a control character.
    pub fn warn<'w>(&mut self, warnings: impl Iterator<Item = &'w str>) {
        let printable = |warning: &str| {
            warning
                .chars()
                .take(MAX_WARNING_CHARS)
                .map(|c| if c.is_control() { ' ' } else { c })
                .collect()
        };
        self.warnings = warnings.take(MAX_WARNINGS).map(printable).collect();
    }

    pub fn into_response(self) -> Response {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Reply<'a> {
            api_version: &'static str,
            kind: &'static str,
            response: Answer<'a>,
        }
        let reply = Reply {
            api_version: "admission.k8s.io/v1",
            kind: "AdmissionReview",
            response: self,
        };
        match serde_json::to_vec(&reply) {
            Ok(body) => ([(CONTENT_TYPE, "application/json")], body).into_response(),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
        }
    }
}
