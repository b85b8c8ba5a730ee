//! A certificate from files: cert-manager's, or the operator's own.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use time::OffsetDateTime;
use tracing::warn;

use super::{
    serving::{self, Pair, Serving},
    x509::{read_bundle, write_bundle},
};
use crate::runtime::Tasks;

/// Reading two small files again sees every kind of change, a swapped symlink included.
const POLL: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot serve --tls-cert {} with --tls-key {}: {cause}", chain.display(), key.display())]
    Pair {
        chain: PathBuf,
        key: PathBuf,
        cause: serving::Error,
    },
    #[error("the certificate in {} expired on {}: renew it", path.display(), expired.date())]
    Expired {
        path: PathBuf,
        expired: OffsetDateTime,
    },
}

/// Fails unless the files can be served now. Later, bad files leave the last good pair in place.
pub async fn start(
    chain: &Path,
    key: &Path,
    serving: Arc<Serving>,
    tasks: &Tasks,
) -> Result<(), Error> {
    let mut files = Files {
        chain: chain.into(),
        key: key.into(),
        served: None,
        serving,
    };
    files.reload().await?;
    tasks.spawn("certificate files", files.follow());
    Ok(())
}

struct Files {
    chain: PathBuf,
    key: PathBuf,
    served: Option<(Vec<u8>, Vec<u8>)>,
    serving: Arc<Serving>,
}

impl Files {
    async fn follow(mut self) {
        let mut complaint = None;
        loop {
            tokio::time::sleep(POLL).await;
            let error = self.reload().await.err().map(|error| error.to_string());
            if error.is_some() && error != complaint {
                warn!(error, "keeping the last good certificate");
            }
            complaint = error;
        }
    }

    async fn reload(&mut self) -> Result<(), Error> {
        let contents = (read(&self.chain).await?, read(&self.key).await?);
        if self.served.as_ref() == Some(&contents) {
            return Ok(());
        }
        let pair = Pair::from_pem(&contents.0, &contents.1).map_err(|cause| Error::Pair {
            chain: self.chain.clone(),
            key: self.key.clone(),
            cause,
        })?;
        if pair.certificate.expires < OffsetDateTime::now_utc() {
            return Err(Error::Expired {
                path: self.chain.clone(),
                expired: pair.certificate.expires,
            });
        }
        // cert-manager puts the CA there. Only certificates are passed on, since a file may also hold its key.
        let authority = read(&self.chain.with_file_name("ca.crt"))
            .await
            .unwrap_or_default();
        let all: Vec<_> = read_bundle(&authority)
            .into_iter()
            .chain(read_bundle(&contents.0))
            .collect();
        self.serving.set_authorities(&write_bundle(&all));
        self.serving.serve(&pair);
        self.served = Some(contents);
        Ok(())
    }
}

async fn read(path: &Path) -> Result<Vec<u8>, Error> {
    tokio::fs::read(path).await.map_err(|cause| Error::Read {
        path: path.into(),
        cause,
    })
}

#[cfg(test)]
mod tests {
    use prometheus_client::registry::Registry;

    use super::*;
    use crate::certificates::issuing::{Authority, Issued};

    const DAY: Duration = Duration::from_hours(24);

    fn issued(at: OffsetDateTime) -> Issued {
        let names = ["localhost".into()].into();
        let authority = Authority::generate(at, DAY).unwrap();
        authority.issue(&names, at, DAY).unwrap()
    }

    #[tokio::test]
    async fn files_that_cannot_be_served_are_refused_with_the_cause_and_the_path() {
        let now = OffsetDateTime::now_utc();
        let [good, other, old] = [now, now, now - DAY * 2].map(issued);
        let cut_chain = format!("{}{}", good.chain, &other.chain[..200]);
        let folder = tempfile::tempdir().unwrap();
        let [chain_path, key_path] = ["tls.crt", "tls.key"].map(|name| folder.path().join(name));

        for (chain, key, cause) in [
            ("", good.key.as_str(), "not a complete X.509 chain"),
            (&cut_chain, &good.key, "not a complete X.509 chain"),
            (&good.key, &good.chain, "not a complete X.509 chain"),
            (&good.chain, &good.key[..100], "unencrypted private key"),
            (&good.chain, &other.key, "does not belong"),
            (&old.chain, &old.key, "expired on"),
        ] {
            std::fs::write(&chain_path, chain).unwrap();
            std::fs::write(&key_path, key).unwrap();
            let serving = Arc::new(Serving::new(&mut Registry::default()));
            let result = start(&chain_path, &key_path, serving, &Tasks::default()).await;
            let error = result.unwrap_err().to_string();
            assert!(
                error.contains(cause) && error.contains("tls.crt"),
                "{error}"
            );
        }
    }
}
