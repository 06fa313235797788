//! Sign-ins in the store, which every replica shares.

use std::collections::HashSet;
use std::time::Duration;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac;
use chrono::Utc;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::store::{self, Result, Row, Store, Topic, args, json, row_id};
use crate::units::Time;

/// The sign-ins that one person may have. One more ends the one that has gone unused the longest.
const MAX_PER_PERSON: usize = 100;
/// Longer than the four requests to the issuer that a recheck can take.
const LEASE: Duration = Duration::from_secs(60);
/// An ended sign-in stays this long, so that every replica sees that it has ended.
const KEPT_AFTER_END: Duration = Duration::from_secs(24 * 60 * 60);
const LIVE: &str =
    "SELECT id, person, claims, refresh_token, checked FROM sign_ins WHERE ended IS NULL AND expires > $1";

pub struct Table {
    store: Store,
    issuer: String,
    key: hmac::Tag,
}

pub struct Stored {
    pub id: String,
    pub claims: Value,
    pub refresh_token: Option<String>,
    pub checked: Time,
}

/// A client that a person has allowed, as the consent page showed it.
#[derive(Serialize, Deserialize)]
pub struct AllowedClient {
    pub name: String,
    pub redirect: String,
    pub resource: String,
}

impl Table {
    /// Refresh tokens are encrypted under a key that is derived from `secret`, which is not in the store.
    pub fn new(store: &Store, issuer: &str, secret: &str) -> Self {
        let key = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), b"tidegate sign-ins");
        Self { store: store.clone(), issuer: issuer.trim_end_matches('/').into(), key }
    }

    pub async fn insert(&self, new: &Stored, expires: Time, client: Option<&AllowedClient>) -> Result<()> {
        let (person, claims) = (self.person(new.claims["sub"].as_str().unwrap_or_default()), json(&new.claims)?);
        let token = new.refresh_token.as_deref().map(|token| self.encrypt(&new.id, token)).transpose()?;
        let sql = "INSERT INTO sign_ins VALUES ($1, $2, $3, $4, $5, 0, 0, 0, NULL, $6, $7)";
        let client = client.map(json).transpose()?;
        self.store.run(sql, args![new.id, person, claims, token.as_deref(), new.checked, expires, client]).await?;
        let sql = "SELECT id FROM sign_ins WHERE person = $1 AND ended IS NULL ORDER BY checked DESC";
        for mut row in self.store.read(sql, args![person]).await?.into_iter().skip(MAX_PER_PERSON) {
            self.end(&row.take::<String>()?).await?;
        }
        Ok(())
    }

    pub async fn find(&self, id: &str) -> Result<Option<Stored>> {
        let row = self.store.read_one(&format!("{LIVE} AND id = $2"), args![Utc::now(), id]).await?;
        row.map_or(Ok(None), |row| self.read(row))
    }

    /// The person's sign-in that the issuer has vouched for most recently.
    pub async fn latest_of(&self, subject: &str) -> Result<Option<Stored>> {
        let sql = format!("{LIVE} AND person = $2 ORDER BY checked DESC LIMIT 1");
        let row = self.store.read_one(&sql, args![Utc::now(), self.person(subject)]).await?;
        row.map_or(Ok(None), |row| self.read(row))
    }

    pub async fn clients_of(&self, subject: &str) -> Result<Vec<(String, AllowedClient, Time)>> {
        let sql = "SELECT id, client, checked FROM sign_ins \
                   WHERE person = $1 AND ended IS NULL AND expires > $2 AND client IS NOT NULL ORDER BY checked DESC";
        let rows = self.store.read(sql, args![self.person(subject), Utc::now()]).await?;
        rows.into_iter().map(|mut row| Ok((row.take()?, row.json()?, row.take()?))).collect()
    }

    /// Takes the turn to use the refresh token, unless another process has it or has used it since `seen` was read.
    pub async fn lease(&self, seen: &Stored) -> Result<Option<Stored>> {
        let sql = "UPDATE sign_ins SET lease = $4 WHERE id = $1 AND checked = $2 AND lease < $3 AND ended IS NULL \
                   RETURNING id, person, claims, refresh_token, checked";
        let now = Utc::now();
        let row = self.store.run(sql, args![seen.id, seen.checked, now, now + LEASE]).await?.pop();
        row.map_or(Ok(None), |row| self.read(row))
    }

    /// Stores what a recheck has changed, and gives the turn back.
    pub async fn release(&self, changed: &Stored) -> Result<()> {
        let token = changed.refresh_token.as_deref().map(|token| self.encrypt(&changed.id, token)).transpose()?;
        let sql = "UPDATE sign_ins SET claims = $2, refresh_token = $3, checked = $4, lease = 0 \
                   WHERE id = $1 AND ended IS NULL";
        let claims = json(&changed.claims)?;
        self.store.run(sql, args![changed.id, claims, token.as_deref(), changed.checked]).await.map(drop)
    }

    /// Redeems a client's code or refresh token, which has this number. It is false for one that has been redeemed,
    /// unless that was the last one, and was first redeemed after `repeats_since`.
    pub async fn rotate(&self, id: &str, generation: i64, repeats_since: Time) -> Result<bool> {
        let sql = "UPDATE sign_ins SET rotated = CASE WHEN generation <= $2 THEN $3 ELSE rotated END, \
                   generation = $2 + 1 WHERE id = $1 AND ended IS NULL \
                   AND (generation <= $2 OR (generation = $2 + 1 AND rotated > $4)) RETURNING id";
        Ok(!self.store.run(sql, args![id, generation, Utc::now(), repeats_since]).await?.is_empty())
    }

    /// Ends a sign-in, and gives its claims unless it had ended already.
    pub async fn end(&self, id: &str) -> Result<Option<Value>> {
        let (mut tx, now) = (self.store.change(Topic::Keys).await?, Utc::now());
        let sql = "UPDATE sign_ins SET ended = $2, expires = $3, refresh_token = NULL \
                   WHERE id = $1 AND ended IS NULL RETURNING claims";
        let row = tx.one(sql, args![id, now, now + KEPT_AFTER_END]).await?;
        tx.commit().await?;
        row.map(|mut row| row.json()).transpose()
    }

    pub async fn ended_since(&self, since: Time) -> Result<HashSet<String>> {
        let rows = self.store.read("SELECT id FROM sign_ins WHERE ended > $1", args![since]).await?;
        rows.into_iter().map(|mut row| row.take()).collect()
    }

    fn person(&self, subject: &str) -> String {
        row_id(&[self.issuer.as_bytes(), subject.as_bytes()])
    }

    /// `None` for a sign-in that was made at another issuer, or with another client secret.
    fn read(&self, mut row: Row) -> Result<Option<Stored>> {
        let (id, person, claims): (String, String, Value) = (row.take()?, row.take()?, row.json()?);
        let (encrypted, checked): (Option<Vec<u8>>, Time) = (row.take()?, row.take()?);
        let refresh_token = encrypted.as_deref().and_then(|encrypted| self.decrypt(&id, encrypted));
        let is_ours = person == self.person(claims["sub"].as_str().unwrap_or_default())
            && refresh_token.is_some() == encrypted.is_some();
        Ok(is_ours.then_some(Stored { id, claims, refresh_token, checked }))
    }

    fn cipher(&self) -> Option<LessSafeKey> {
        UnboundKey::new(&AES_256_GCM, self.key.as_ref()).ok().map(LessSafeKey::new)
    }

    fn encrypt(&self, id: &str, token: &str) -> Result<Vec<u8>> {
        let (nonce, mut bytes) = (store::random::<NONCE_LEN>()?, token.as_bytes().to_vec());
        let encrypted = self.cipher().and_then(|cipher| {
            cipher.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(id), &mut bytes).ok()
        });
        encrypted.ok_or_else(|| store::Error::Unavailable("a refresh token could not be encrypted".into()))?;
        Ok([nonce.as_slice(), &bytes].concat())
    }

    fn decrypt(&self, id: &str, encrypted: &[u8]) -> Option<String> {
        let (nonce, bytes) = encrypted.split_first_chunk::<NONCE_LEN>()?;
        let mut bytes = bytes.to_vec();
        let plain =
            self.cipher()?.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(id), &mut bytes).ok()?;
        String::from_utf8(plain.to_vec()).ok()
    }
}
