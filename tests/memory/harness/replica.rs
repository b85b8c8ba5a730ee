//! `podtailor serve`, and the admissions that an API server would ask of it.

use std::{fs, net::SocketAddr};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::{
    Api,
    ports::unused_address,
    process::{Process, client, podtailor},
};

/// It is killed on drop.
pub struct Replica {
    pub process: Process,
    address: SocketAddr,
    http: reqwest::Client,
    api: Api,
}

impl Replica {
    /// Waits until it is ready.
    pub async fn start(api: &Api, flags: &[&str]) -> Self {
        let address = unused_address();
        let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let [cert, key] = ["crt", "key"].map(|it| api.file(&format!("{}.{it}", address.port())));
        fs::write(&cert, pair.cert.pem()).unwrap();
        fs::write(&key, pair.signing_key.serialize_pem()).unwrap();
        let mut command = podtailor(api);
        command
            .args(["serve", &format!("--listen={address}")])
            .args(flags);
        command
            .arg("--tls-cert")
            .arg(cert)
            .arg("--tls-key")
            .arg(key);
        Self {
            process: Process::start(api, &mut command).await,
            address,
            http: client(reqwest::Certificate::from_der(pair.cert.der()).ok()),
            api: api.clone(),
        }
    }

    /// The review's object with the patch applied, or the message of its refusal. Nothing is stored.
    pub async fn admit(&self, review: &Value) -> Result<Value, String> {
        let request = self.http.post(format!("https://{}/mutate", self.address));
        let response = request.json(review).send().await.unwrap();
        let answer: Value = response.error_for_status().unwrap().json().await.unwrap();
        let answer = &answer["response"];
        if answer["allowed"] != true {
            return Err(answer["status"]["message"].as_str().unwrap().to_owned());
        }
        let mut object = review["request"]["object"].clone();
        if let Some(patch) = answer["patch"].as_str() {
            let patch = BASE64_STANDARD.decode(patch).unwrap();
            let patch: json_patch::Patch = serde_json::from_slice(&patch).unwrap();
            json_patch::patch(&mut object, &patch).unwrap();
        }
        Ok(object)
    }

    /// Admits the review's object, and stores it.
    pub async fn create(&self, review: &Value) -> Value {
        self.api.put(&self.admit(review).await.unwrap())
    }
}
