//! The keys that sign identities. They are in the store, so that replicas share them.
//!
//! A key is published one rotation before it signs and for one after, so a server that caches the set always has it.

use std::sync::Arc;

use arc_swap::ArcSwap;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse, ThumbprintHash};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};

use crate::store::{Cached, Error, Result, Store, TableCache, Topic, Tx, args};

/// Where the MCP port publishes the keys.
pub const KEYS_PATH: &str = "/.well-known/jwks.json";

#[derive(Clone)]
pub struct IdentityKeys(Arc<TableCache<Keys>>);

/// Newest first: the next key, the one that signs, and the last.
#[derive(Default)]
struct Keys(ArcSwap<Vec<Arc<Key>>>);

pub struct Key {
    pub id: String,
    private: EncodingKey,
    public: Jwk,
}

impl IdentityKeys {
    pub async fn start(store: &Store) -> Result<Self> {
        TableCache::start(store, Keys::default()).await.map(Self)
    }

    /// Makes the first keys, unless there are some.
    pub async fn ensure(&self) -> Result<()> {
        if self.signing().is_ok() {
            return Ok(());
        }
        let mut tx = self.0.store.change(Topic::Keys).await?;
        fill(&mut tx).await?;
        tx.commit().await?;
        self.0.catch_up().await
    }

    /// The public keys, as a JWK set.
    pub async fn published(&self) -> Result<String> {
        self.ensure().await?;
        // Another replica may already sign with a key that this one has not heard of.
        let _ = self.0.refresh().await;
        let keys = self.0.copy.0.load();
        Ok(json!({ "keys": keys.iter().map(|key| &key.public).collect::<Vec<_>>() }).to_string())
    }

    pub(super) fn signing(&self) -> std::result::Result<Arc<Key>, String> {
        self.0.copy.0.load().get(1).cloned().ok_or_else(|| "the store has no key to sign identities with".into())
    }
}

/// The next key starts to sign. With `revoke`, every key so far is withdrawn.
pub(crate) async fn rotate(tx: &mut Tx, revoke: bool) -> Result<()> {
    tx.lock(Topic::Keys).await?;
    if revoke {
        tx.run("DELETE FROM identity_keys", args![]).await?;
    } else {
        add(tx).await?;
        tx.run("DELETE FROM identity_keys WHERE serial <= (SELECT MAX(serial) - 3 FROM identity_keys)", args![])
            .await?;
    }
    tx.erases();
    fill(tx).await
}

async fn fill(tx: &mut Tx) -> Result<()> {
    let count: i64 = tx.row("SELECT COUNT(*) FROM identity_keys", args![]).await?.take()?;
    for _ in count..2 {
        add(tx).await?;
    }
    Ok(())
}

async fn add(tx: &mut Tx) -> Result<()> {
    let key = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).and_then(|key| key.to_pkcs8v1());
    let key = key.map_err(|_| Error::Unavailable("no key could be made".into()))?.as_ref().to_vec();
    let sql = "INSERT INTO identity_keys VALUES ((SELECT COALESCE(MAX(serial), 0) + 1 FROM identity_keys), $1)";
    tx.run(sql, args![key.as_slice()]).await.map(drop)
}

impl Key {
    fn read(pkcs8: &[u8]) -> jsonwebtoken::errors::Result<Self> {
        let private = EncodingKey::from_ec_der(pkcs8);
        let mut public = Jwk::from_encoding_key(&private, Algorithm::ES256)?;
        let id = public.thumbprint(ThumbprintHash::SHA256)?;
        public.common.key_id = Some(id.clone());
        public.common.public_key_use = Some(PublicKeyUse::Signature);
        Ok(Self { id, private, public })
    }

    pub fn sign(&self, claims: &Value) -> std::result::Result<String, String> {
        let header = Header { kid: Some(self.id.clone()), ..Header::new(Algorithm::ES256) };
        jsonwebtoken::encode(&header, claims, &self.private).map_err(|error| format!("signing failed: {error}"))
    }
}

impl Cached for Keys {
    const TOPIC: Topic = Topic::Keys;

    async fn load(&self, store: &Store, _since: i64) -> Result<()> {
        let mut keys = Vec::new();
        for mut row in store.read("SELECT secret FROM identity_keys ORDER BY serial DESC", args![]).await? {
            let key = Key::read(&row.take::<Vec<u8>>()?);
            keys.push(Arc::new(key.map_err(|error| Error::Unreadable(format!("an identity key: {error}")))?));
        }
        self.0.store(Arc::new(keys));
        Ok(())
    }
}
