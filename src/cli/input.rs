//! Reading the pods and facts that `apply` and `test` are given.

use std::path::Path;

use serde_json::Value;

use crate::{
    engine::offline::scenario::{self, BUILT_IN},
    reload::disk::File,
    text::{
        diagnostic::{Problem, Text},
        json::Json,
    },
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", .0.report().trim_start_matches("error: "))]
    Unreadable(Box<Problem>),
    #[error("{0} is neither a file nor a built-in pod ({names})", names = BUILT_IN.join(", "))]
    NotFound(String),
    #[error("{origin} holds {count} objects; give one Pod or one AdmissionReview")]
    NotOne { origin: String, count: usize },
    #[error(transparent)]
    Scenario(#[from] scenario::Error),
}

/// The objects in a file under `folder`, or a built-in pod.
pub fn read(path: &Path, folder: &Path) -> Result<Vec<Value>, Error> {
    let in_folder = folder.join(path);
    if !in_folder.is_file()
        && let Some(pod) = path.to_str().and_then(scenario::built_in)
    {
        return Ok(vec![pod]);
    }
    if path != Path::new("-") && !in_folder.exists() {
        return Err(Error::NotFound(in_folder.display().to_string()));
    }
    let file = File::read(&in_folder);
    let documents = file
        .text()
        .and_then(|text| Text::new(file.origin(), text).documents())
        .map_err(Error::Unreadable)?;
    let objects = documents.iter().map(crate::text::yaml::Node::to_json);
    Ok(objects
        .flat_map(|object| {
            if object["kind"].text().ends_with("List") {
                object["items"].items().to_vec()
            } else {
                vec![object]
            }
        })
        .collect())
}

pub fn read_one(path: &Path, folder: &Path) -> Result<Value, Error> {
    let one = <[Value; 1]>::try_from(read(path, folder)?);
    one.map(|[object]| object).map_err(|objects| Error::NotOne {
        origin: path.display().to_string(),
        count: objects.len(),
    })
}
