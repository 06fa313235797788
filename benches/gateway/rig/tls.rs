//! A certificate for loopback, and the client side that trusts it.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use rustls::{ClientConfig, RootCertStore};
use tempfile::TempDir;
use tokio_rustls::TlsConnector;

pub struct Identity {
    folder: TempDir,
    roots: RootCertStore,
}

impl Identity {
    pub fn new() -> Result<Self> {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let mut identity = Self { folder: TempDir::new()?, roots: RootCertStore::empty() };
        identity.roots.add(made.cert.der().clone())?;
        std::fs::write(identity.cert(), made.cert.pem())?;
        std::fs::write(identity.key(), made.signing_key.serialize_pem())?;
        Ok(identity)
    }

    pub fn cert(&self) -> PathBuf {
        self.folder.path().join("cert.pem")
    }

    pub fn key(&self) -> PathBuf {
        self.folder.path().join("key.pem")
    }

    pub fn connector(&self, protocol: &str) -> Result<TlsConnector> {
        let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions()?;
        let mut config = builder.with_root_certificates(self.roots.clone()).with_no_client_auth();
        config.alpn_protocols = vec![protocol.into()];
        Ok(Arc::new(config).into())
    }
}
