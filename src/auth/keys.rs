//! Keys in the store. Only a key's SHA-256 is kept: 192 random bits need no slow hash.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use crate::principal::OPERATOR;
use crate::principal::{Caller, Role, Selector};
use crate::store::{self, Row, Store, Topic, Tx, args, json};
use crate::text;
use crate::units::{Span, Time, later};

pub(super) const KEY_PREFIX: &str = "tg_";
pub(super) const KEY_LENGTH: usize = KEY_PREFIX.len() + 48;
const SHOWN_LENGTH: usize = KEY_PREFIX.len() + 8;
/// Revoked keys count, since their names stay taken.
const MAX_KEYS: i64 = 100_000;
const MAX_NAME: usize = 128;
const MAX_GROUPS: usize = 64;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewKey {
    pub name: String,
    /// `default` if left out.
    pub plan: Option<String>,
    #[serde(default)]
    pub groups: Vec<String>,
    pub owner: Option<String>,
    /// An agent if left out.
    pub role: Option<Role>,
    pub expires_in: Option<Span>,
    /// For an approver or an auditor, the only calls that they see.
    #[serde(default, skip_serializing_if = "Selector::is_all")]
    pub only: Selector,
}

/// A change to a key. What is left out stays as it is.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KeyEdit {
    pub groups: Option<Vec<String>>,
    /// Empty for no owner.
    pub owner: Option<String>,
    pub plan: Option<String>,
    /// From now.
    pub expires_in: Option<Span>,
    pub never_expires: bool,
    pub only: Option<Selector>,
}

impl NewKey {
    /// An agent's key on the default plan, which never expires.
    pub fn named(name: impl Into<String>) -> Self {
        let (name, only) = (name.into(), Selector::default());
        Self { name, plan: None, groups: Vec::new(), owner: None, role: None, expires_in: None, only }
    }
}

/// All that is known of a key, which does not include the key.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key {
    pub name: String,
    pub prefix: String,
    pub plan: String,
    pub groups: Vec<String>,
    pub owner: Option<String>,
    pub role: Role,
    #[serde(default, skip_serializing_if = "Selector::is_all")]
    pub only: Selector,
    pub requests: u64,
    pub last_used: Option<Time>,
    pub created: Time,
    pub expires: Option<Time>,
    pub revoked: Option<Time>,
}

/// A key at the one moment when it can be shown.
#[derive(Clone, Serialize, Deserialize)]
pub struct Issued {
    pub secret: String,
    pub key: Key,
}

impl Issued {
    /// A key's secret. The seed must be as hard to guess as a key; the name keeps two keys from sharing a secret.
    pub fn secret_from(name: &str, seed: &[u8]) -> String {
        format!("{KEY_PREFIX}{}", hex::encode(&hash(&[seed, b"\0", name.as_bytes()].concat())[..24]))
    }

    /// The key that has this seed's secret already, as it does when a request to make or rotate it is repeated.
    pub(crate) async fn earlier(tx: &mut Tx, name: &str, seed: &[u8]) -> store::Result<Option<Self>> {
        let secret = Self::secret_from(name, seed);
        let sql = format!("SELECT {COLUMNS} FROM keys WHERE name = $1 AND hash = $2 AND revoked IS NULL");
        let row = tx.one(&sql, args![name, hash(secret.as_bytes()).as_slice()]).await?;
        row.map(|row| Ok(Self { secret, key: key(row)? })).transpose()
    }
}

impl std::fmt::Debug for Issued {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.key.fmt(f)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("{0}")]
    Invalid(String),
    #[error("a key named `{0}` exists or once did, and the log refers to it; choose another name, or rotate it")]
    Taken(String),
    #[error("no key is named `{0}`")]
    Unknown(String),
    #[error("key `{0}` is revoked or has expired; create one with a new name")]
    Ended(String),
    #[error("key `{0}` has been rotated since you looked; nothing was changed")]
    Rotated(String),
    #[error(transparent)]
    Store(#[from] store::Error),
}

const COLUMNS: &str = "caller, prefix, requests, last_used, created, expires, revoked";

/// Every key ever made, by name.
pub async fn list(store: &Store) -> store::Result<Vec<Key>> {
    store.read(&format!("SELECT {COLUMNS} FROM keys ORDER BY name"), args![]).await?.into_iter().map(key).collect()
}

pub(crate) async fn create(tx: &mut Tx, new: NewKey, seed: &[u8], now: Time) -> Result<Issued, KeyError> {
    let (name, expires_in, caller) = (new.name.clone(), new.expires_in, checked(new)?);
    let (secret, revision) = (Issued::secret_from(&name, seed), tx.lock(Topic::Keys).await?);
    let (hash, prefix) = (hash(secret.as_bytes()), text::head(&secret, SHOWN_LENGTH));
    let expires = expires_in.map(|span| later(now, span.0));
    let sql = format!(
        "INSERT INTO keys VALUES ($1, $2, $3, $4, $5, $6, NULL, 0, NULL, $7) ON CONFLICT DO NOTHING RETURNING {COLUMNS}"
    );
    let row = tx.one(&sql, args![name, hash.as_slice(), prefix, json(&caller)?, now, expires, revision]).await?;
    let key = key(row.ok_or(KeyError::Taken(name))?)?;
    if tx.tally("keys", 1, 0).await?.entries > MAX_KEYS {
        return Err(store::Error::Full(format!("it has {MAX_KEYS} keys")).into());
    }
    Ok(Issued { secret, key })
}

/// Gives the key as it was and as it is. One that has expired can be given a new expiry.
pub(crate) async fn edit(tx: &mut Tx, name: &str, edit: KeyEdit, now: Time) -> Result<(Key, Key), KeyError> {
    let revision = tx.lock(Topic::Keys).await?;
    let row = tx.one(&format!("SELECT {COLUMNS} FROM keys WHERE name = $1"), args![name]).await?;
    let was = key(row.ok_or_else(|| KeyError::Unknown(name.into()))?)?;
    if was.revoked.is_some() {
        return Err(KeyError::Ended(was.name));
    }
    let expires = match (edit.expires_in, edit.never_expires) {
        (Some(_), true) => return Err(KeyError::Invalid("give a key a new expiry or no expiry, not both".into())),
        (Some(span), false) => Some(later(now, span.0)),
        (None, never) => was.expires.filter(|_| !never),
    };
    let caller = checked(NewKey {
        name: name.into(),
        plan: edit.plan.or_else(|| Some(was.plan.clone())),
        groups: edit.groups.unwrap_or_else(|| was.groups.clone()),
        owner: edit.owner.or_else(|| was.owner.clone()).filter(|owner| !owner.is_empty()),
        role: Some(was.role),
        expires_in: edit.expires_in,
        only: edit.only.unwrap_or_else(|| was.only.clone()),
    })?;
    let sql = format!("UPDATE keys SET caller = $2, expires = $3, revision = $4 WHERE name = $1 RETURNING {COLUMNS}");
    Ok((was, key(tx.row(&sql, args![name, json(&caller)?, expires, revision]).await?)?))
}

/// Replaces the secret. The name stays, and with it the key's budgets, approvals and history.
/// With `seen`, only if that is still the key's prefix.
pub(crate) async fn rotate(
    tx: &mut Tx,
    name: &str,
    seen: Option<&str>,
    seed: &[u8],
    now: Time,
) -> Result<Issued, KeyError> {
    let (secret, revision) = (Issued::secret_from(name, seed), tx.lock(Topic::Keys).await?);
    if tx.one("SELECT name FROM keys WHERE name = $1 AND prefix <> $2", args![name, seen]).await?.is_some() {
        return Err(KeyError::Rotated(name.into()));
    }
    let (hash, prefix) = (hash(secret.as_bytes()), text::head(&secret, SHOWN_LENGTH));
    let sql = format!("UPDATE keys SET hash = $2, prefix = $3, revision = $4 WHERE name = $1 RETURNING {COLUMNS}");
    let row = tx.one(&sql, args![name, hash.as_slice(), prefix, revision]).await?;
    let key = key(row.ok_or_else(|| KeyError::Unknown(name.into()))?)?;
    if key.revoked.is_some() || key.expires.is_some_and(|expires| expires <= now) {
        return Err(KeyError::Ended(key.name));
    }
    Ok(Issued { secret, key })
}

/// Ends the key for good.
pub(crate) async fn revoke(tx: &mut Tx, name: &str, now: Time) -> Result<Key, KeyError> {
    let revision = tx.lock(Topic::Keys).await?;
    let sql =
        format!("UPDATE keys SET revoked = COALESCE(revoked, $2), revision = $3 WHERE name = $1 RETURNING {COLUMNS}");
    let row = tx.one(&sql, args![name, now, revision]).await?.ok_or_else(|| KeyError::Unknown(name.into()))?;
    Ok(key(row)?)
}

pub(crate) async fn is_revoked(tx: &mut Tx, name: &str) -> store::Result<bool> {
    Ok(tx.one("SELECT name FROM keys WHERE name = $1 AND revoked IS NOT NULL", args![name]).await?.is_some())
}

pub(super) fn hash(secret: &[u8]) -> [u8; 32] {
    Sha256::digest(secret).into()
}

fn key(mut row: Row) -> store::Result<Key> {
    let Caller { key: name, owner, groups, plan, role, only, .. } = row.json()?;
    Ok(Key {
        name,
        plan,
        groups,
        owner,
        role,
        only,
        prefix: row.take()?,
        requests: row.take()?,
        last_used: row.take()?,
        created: row.take()?,
        expires: row.take()?,
        revoked: row.take()?,
    })
}

fn checked(new: NewKey) -> Result<Caller, KeyError> {
    check(&new).map_err(KeyError::Invalid)?;
    let NewKey { name, plan, mut groups, owner, role, mut only, .. } = new;
    for names in [&mut groups, &mut only.upstreams, &mut only.groups] {
        names.sort();
        names.dedup();
    }
    let agent = Caller::agent(name);
    Ok(Caller { owner, groups, only, plan: plan.unwrap_or(agent.plan), role: role.unwrap_or(agent.role), ..agent })
}

fn check(new: &NewKey) -> Result<(), String> {
    let labels = [("name", Some(&new.name)), ("plan", new.plan.as_ref()), ("owner", new.owner.as_ref())];
    let lists = [("group", &new.groups), ("group", &new.only.groups), ("upstream", &new.only.upstreams)];
    let listed = lists.into_iter().flat_map(|(what, names)| names.iter().map(move |name| (what, Some(name))));
    for (what, label) in labels.into_iter().chain(listed) {
        let Some(label) = label else { continue };
        if label.is_empty() || label.len() > MAX_NAME || label.trim() != label || label.chars().any(text::is_hidden) {
            return Err(format!("a key's {what} has 1 to {MAX_NAME} bytes, all visible, with no space at either end"));
        }
    }
    if new.name.contains(':') {
        return Err("a key's name has no colon, which marks callers without a key, such as `jwt:alice`".into());
    }
    // A dot or two can't be a step of an address in the admin API.
    if ["anonymous", OPERATOR, ".", ".."].iter().any(|reserved| new.name.eq_ignore_ascii_case(reserved)) {
        return Err(format!("the name `{}` is reserved; choose another", new.name));
    }
    if lists.iter().any(|(_, names)| names.len() > MAX_GROUPS) {
        return Err(format!("a key may be in {MAX_GROUPS} groups, and be limited to as many groups and upstreams"));
    }
    if !new.only.is_all() && !matches!(new.role, Some(Role::Approver | Role::Auditor)) {
        return Err("only an approver or an auditor can be limited to some calls; rules limit what a key calls".into());
    }
    if new.expires_in.is_some_and(|span| span.0.is_zero()) {
        return Err("a key that expires at once is of no use; leave the expiry out for one that never does".into());
    }
    Ok(())
}
