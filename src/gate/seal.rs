//! Values that pass through a client and must come back unchanged, from the same caller.
//!
//! A sealed value is its payload, a dot and a tag. It needs no storage, so it holds across restarts and replicas.

use std::sync::Arc;

use arc_swap::ArcSwap;
use aws_lc_rs::{constant_time, hmac};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use crate::store::{self, Mirrored, Store, Topic};

const TAG_BYTES: usize = 18;

/// Clones share the secret, and so its replacement.
#[derive(Clone)]
pub struct Seal(Arc<ArcSwap<hmac::Key>>);

impl Seal {
    pub fn new(secret: &[u8]) -> Self {
        Self(Arc::new(ArcSwap::from_pointee(hmac::Key::new(hmac::HMAC_SHA256, secret))))
    }

    /// `bound` starts with the seal's purpose, and goes on with whatever else must be the same when it is opened.
    pub fn close(&self, bound: &[&str], payload: &str) -> String {
        let mut sealed = format!("{payload}.");
        BASE64_URL_SAFE_NO_PAD.encode_string(self.tag(bound, payload), &mut sealed);
        sealed
    }

    pub fn open<'a>(&self, bound: &[&str], sealed: &'a str) -> Option<&'a str> {
        let (payload, tag) = sealed.rsplit_once('.')?;
        let mut given = [0; TAG_BYTES];
        let length = BASE64_URL_SAFE_NO_PAD.decode_slice(tag, &mut given).ok()?;
        constant_time::verify_slices_are_equal(given.get(..length)?, &self.tag(bound, payload)).ok().map(|()| payload)
    }

    /// As [`Self::close`], for a structured payload. The result is safe in a header or an SSE field.
    pub fn close_json(&self, bound: &[&str], payload: &impl serde::Serialize) -> String {
        self.close(bound, &BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(payload).unwrap_or_default()))
    }

    pub fn open_json<T: serde::de::DeserializeOwned>(&self, bound: &[&str], sealed: &str) -> Option<T> {
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(self.open(bound, sealed)?).ok()?).ok()
    }

    fn tag(&self, bound: &[&str], payload: &str) -> [u8; TAG_BYTES] {
        let mut context = hmac::Context::with_key(&self.0.load());
        for part in bound.iter().chain([&payload]) {
            context.update(&(part.len() as u32).to_le_bytes());
            context.update(part.as_bytes());
        }
        context.sign().as_ref().first_chunk().copied().unwrap_or_default()
    }
}

impl Mirrored for Seal {
    const TOPIC: Topic = Topic::Keys;

    async fn load(&self, store: &Store, _since: i64) -> store::Result<()> {
        let current = Self::new(&store.secret().await?);
        self.0.store(current.0.load_full());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seal_opens_only_as_it_was_closed() {
        let seal = Seal::new(b"secret");
        let sealed = seal.close(&["session", "alice"], "a.b");
        assert_eq!(seal.open(&["session", "alice"], &sealed), Some("a.b"));
        assert_eq!(seal.open(&["session", "bob"], &sealed), None);
        assert_eq!(seal.open(&["sessiona", "lice"], &sealed), None);
        assert_eq!(seal.open(&["session", "alice"], &sealed.replacen('a', "c", 1)), None);
        assert_eq!(seal.open(&["session", "alice"], "a.b."), None);
        assert_eq!(Seal::new(b"other").open(&["session", "alice"], &sealed), None);
    }
}
