//! Encrypting users' credentials, under keys that are not in the store.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use sha2::{Digest, Sha256};

use crate::config::Config;
use crate::store::{Error, Result, random};

pub struct Cipher {
    /// The first encrypts, and all decrypt.
    keys: OnceLock<Vec<[u8; 32]>>,
    /// Holds the key if the config has none. It is made when it is first needed.
    file: PathBuf,
}

impl Cipher {
    pub fn new(config: &Config) -> Self {
        let keys: Vec<_> = config.file.encryption_keys.iter().map(|key| derive(key.as_str())).collect();
        let keys = if keys.is_empty() { OnceLock::new() } else { keys.into() };
        Self { keys, file: config.state.join("encryption.key") }
    }

    /// The result decrypts only with the same `bound`, so it is of no use in another user's row.
    pub fn encrypt(&self, bound: &str, mut plain: Vec<u8>) -> Result<Vec<u8>> {
        let key = self.keys()?.first().and_then(|key| RandomizedNonceKey::new(&AES_256_GCM, key).ok());
        let nonce = key.and_then(|key| key.seal_in_place_append_tag(Aad::from(bound), &mut plain).ok());
        let nonce = nonce.ok_or_else(|| Error::Unavailable("a credential could not be encrypted".into()))?;
        Ok([nonce.as_ref().as_slice(), &plain].concat())
    }

    /// Also says whether it took an older key. `None` if no key fits.
    pub fn decrypt(&self, bound: &str, encrypted: &[u8]) -> Result<Option<(Vec<u8>, bool)>> {
        let with = |key: &[u8; 32]| {
            let (nonce, rest) = encrypted.split_first_chunk::<NONCE_LEN>()?;
            let (key, mut rest) = (RandomizedNonceKey::new(&AES_256_GCM, key).ok()?, rest.to_vec());
            Some(key.open_in_place(Nonce::from(nonce), Aad::from(bound), &mut rest).ok()?.to_vec())
        };
        Ok(self.keys()?.iter().enumerate().find_map(|(index, key)| Some((with(key)?, index > 0))))
    }

    fn keys(&self) -> Result<&[[u8; 32]]> {
        if let Some(keys) = self.keys.get() {
            return Ok(keys);
        }
        let text = read_or_make(&self.file, &hex::encode(random::<32>()?));
        let text = text.map_err(|error| Error::Unavailable(format!("{}: {error}", self.file.display())))?;
        Ok(self.keys.get_or_init(|| vec![derive(&text)]))
    }
}

fn derive(text: &str) -> [u8; 32] {
    Sha256::new_with_prefix("tidegate credentials\0").chain_update(text.trim()).finalize().into()
}

/// Of processes that race, one makes the file, and the others read it whole.
fn read_or_make(path: &Path, fresh: &str) -> io::Result<String> {
    if !path.try_exists()? {
        // A temporary file is readable by its owner alone.
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        writeln!(file, "{fresh}")?;
        file.as_file().sync_all()?;
        if let Err(failed) = file.persist_noclobber(path)
            && failed.error.kind() != io::ErrorKind::AlreadyExists
        {
            return Err(failed.error);
        }
    }
    let text = std::fs::read_to_string(path)?;
    if text.trim().len() < crate::config::SHORTEST_ENCRYPTION_KEY {
        return Err(io::Error::other("it is too short to be a key"));
    }
    Ok(text)
}
