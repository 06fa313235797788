//! Users' own credentials in the store: encrypted, shared by replicas, and renewed by one at a time.

mod cipher;
mod index;

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::cipher::Cipher;
use self::index::Index;
pub use self::index::{Account, Connection};
use crate::config::Config;
use crate::limit::SEEN_WITHIN;
use crate::principal::Caller;
use crate::store::{Error, Result, Store, TableCache, Topic, Tx, args, json, random_id};
use crate::units::Time;

const MAX_CONNECTIONS: usize = 100_000;
/// Longer than a token request may take, and so than any live process holds a lease.
const LEASE: Duration = Duration::from_secs(20);
const LEASE_POLL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Vault {
    index: Arc<TableCache<Index>>,
    cipher: Arc<Cipher>,
}

/// A credential as its owner sees it.
pub struct Entry {
    pub upstream: String,
    pub connected: Time,
}

/// The right to change a connection's credential. An issuer may end a login whose refresh token is used twice.
pub struct Lease {
    vault: Vault,
    connection: Arc<Connection>,
    until: Time,
}

impl Vault {
    pub async fn start(store: &Store, config: &Config) -> Result<Self> {
        let vault =
            Self { index: TableCache::start(store, Index::default()).await?, cipher: Cipher::new(config).into() };
        if config.file.encryption_keys.len() > 1 {
            vault.encrypt_again().await?;
        }
        Ok(vault)
    }

    /// The account's connection. It is never one that ended more than a moment ago, on any replica.
    pub async fn find(&self, account: &Account) -> Result<Option<Arc<Connection>>> {
        if let Some(found) = self.index.copy.get(account).filter(|_| self.index.lag() < SEEN_WITHIN) {
            return Ok(Some(found));
        }
        self.index.refresh().await?;
        Ok(self.index.copy.get(account))
    }

    /// Resolves when the account has a connection other than `old`.
    pub async fn connected(&self, account: &Account, old: &str) {
        let mut changes = self.index.copy.changed.subscribe();
        let _ = changes.wait_for(|_| self.index.copy.get(account).is_some_and(|found| found.id != old)).await;
    }

    pub async fn list(&self, caller: &Caller) -> Result<Vec<Entry>> {
        let sql = "SELECT upstream, connected FROM connections WHERE person = $1 AND secret IS NOT NULL";
        let rows = self.store().read(sql, args![index::person(caller)]).await?;
        rows.into_iter().map(|mut row| Ok(Entry { upstream: row.take()?, connected: row.take()? })).collect()
    }

    /// The account's credential, even if it has ended. `None` also if it can't be decrypted.
    pub async fn read<T: DeserializeOwned>(&self, account: &Account) -> Result<Option<T>> {
        let sql = "SELECT secret FROM connections WHERE id = $1 AND place = $2";
        let Some(mut row) = self.store().read_one(sql, args![account.id, account.place]).await? else {
            return Ok(None);
        };
        self.decrypt("secret", account, row.take()?)
    }

    /// Replaces whatever the account had with a new connection.
    pub async fn connect(&self, account: &Account, secret: &impl Serialize) -> Result<()> {
        if self.index.copy.count() >= MAX_CONNECTIONS && self.index.copy.get(account).is_none() {
            return Err(Error::Full(format!("users have made {MAX_CONNECTIONS} connections")));
        }
        let (secret, id) = (self.encrypt("secret", account, secret)?, random_id("")?);
        let mut tx = self.store().change(Topic::Keys).await?;
        let revision = tx.lock(Topic::Keys).await?;
        add_row(&mut tx, account).await?;
        let sql = "UPDATE connections SET place = $2, connection = $3, connected = $4, secret = $5, revision = $6, \
                   leased_until = 0 WHERE id = $1";
        tx.run(sql, args![account.id, account.place, id, Utc::now(), secret.as_slice(), revision]).await?;
        self.commit(tx, account).await
    }

    /// Erases the account's credential, and says whether it had one.
    pub async fn disconnect(&self, account: &Account) -> Result<bool> {
        let mut tx = self.store().change(Topic::Keys).await?;
        let revision = tx.lock(Topic::Keys).await?;
        let sql = "UPDATE connections SET connection = NULL, secret = NULL, pending = NULL, revision = $2 \
                   WHERE id = $1 AND secret IS NOT NULL RETURNING id";
        if tx.one(sql, args![account.id, revision]).await?.is_none() {
            return Ok(false);
        }
        self.commit(tx, account).await?;
        tokio::time::sleep(SEEN_WITHIN).await;
        Ok(true)
    }

    /// Keeps a sign-in that has begun, in place of the account's earlier one.
    pub async fn begin(&self, account: &Account, pending: &impl Serialize) -> Result<()> {
        let (pending, mut tx) = (self.encrypt("pending", account, pending)?, self.store().write().await?);
        add_row(&mut tx, account).await?;
        tx.run("UPDATE connections SET pending = $2 WHERE id = $1", args![account.id, pending.as_slice()]).await?;
        tx.commit().await
    }

    /// Takes the account's sign-in if it `fits`. Of requests that race, one gets it.
    pub async fn finish<T: DeserializeOwned>(&self, account: &Account, fits: impl Fn(&T) -> bool) -> Result<Option<T>> {
        let row = self.store().read_one("SELECT pending FROM connections WHERE id = $1", args![account.id]).await?;
        let encrypted = row.map(|mut row| row.take::<Option<Vec<u8>>>()).transpose()?.flatten();
        let Some(pending) = self.decrypt("pending", account, encrypted.clone())?.filter(&fits) else { return Ok(None) };
        let sql = "UPDATE connections SET pending = NULL WHERE id = $1 AND pending = $2 RETURNING id";
        let taken = self.store().run(sql, args![account.id, encrypted.as_deref()]).await?;
        Ok((!taken.is_empty()).then_some(pending))
    }

    /// Waits for the connection's lease, and gives it with the credential. `None` if the connection has ended.
    pub async fn lease<T: DeserializeOwned>(&self, connection: &Arc<Connection>) -> Result<Option<(Lease, T)>> {
        let (account, start) = (&connection.account, Instant::now());
        let sql = "UPDATE connections SET leased_until = $3 WHERE id = $1 AND connection = $2 AND leased_until < $4 \
                   RETURNING secret";
        while !connection.ended.is_cancelled() {
            let (now, until) = (Utc::now(), Utc::now() + LEASE);
            if let Some(mut row) = self.store().run(sql, args![account.id, connection.id, until, now]).await?.pop() {
                let lease = Lease { vault: self.clone(), connection: connection.clone(), until };
                return Ok(self.decrypt("secret", account, row.take()?)?.map(|secret| (lease, secret)));
            }
            if start.elapsed() > LEASE * 2 {
                return Err(Error::Unavailable("another replica has not finished renewing the token".into()));
            }
            tokio::time::sleep(LEASE_POLL).await;
        }
        Ok(None)
    }

    /// Moves what an older key encrypted to the first, so that the older one can be taken out of the config.
    async fn encrypt_again(&self) -> Result<()> {
        let page =
            "SELECT id, place, secret FROM connections WHERE id > $1 AND secret IS NOT NULL ORDER BY id LIMIT 500";
        let replace = "UPDATE connections SET secret = $3 WHERE id = $1 AND secret = $2";
        let mut id = String::new();
        loop {
            let rows = self.store().read(page, args![id]).await?;
            if rows.is_empty() {
                return Ok(());
            }
            for mut row in rows {
                id = row.take()?;
                let (bound, old) = (bound("secret", &id, &row.take::<String>()?), row.take::<Vec<u8>>()?);
                if let Some((plain, true)) = self.cipher.decrypt(&bound, &old)? {
                    let new = self.cipher.encrypt(&bound, plain)?;
                    self.store().run(replace, args![id, old.as_slice(), new.as_slice()]).await?;
                }
            }
        }
    }

    /// Commits the end of a connection, and with it that of its sessions.
    async fn commit(&self, mut tx: Tx, account: &Account) -> Result<()> {
        tx.run("DELETE FROM late_sessions WHERE account = $1", args![account.id]).await?;
        tx.erases();
        tx.commit().await?;
        self.index.catch_up().await
    }

    fn store(&self) -> &Store {
        &self.index.store
    }

    fn encrypt(&self, column: &str, account: &Account, value: &impl Serialize) -> Result<Vec<u8>> {
        self.cipher.encrypt(&bound(column, &account.id, &account.place), json(value)?.into())
    }

    fn decrypt<T: DeserializeOwned>(
        &self,
        column: &str,
        account: &Account,
        value: Option<Vec<u8>>,
    ) -> Result<Option<T>> {
        let Some(encrypted) = value else { return Ok(None) };
        let Some((plain, _)) = self.cipher.decrypt(&bound(column, &account.id, &account.place), &encrypted)? else {
            let upstream = account.upstream.as_str();
            tracing::warn!(upstream, "a user's credential can't be decrypted; check `encryption_keys` on each replica");
            return Ok(None);
        };
        Ok(serde_json::from_slice(&plain).ok())
    }
}

impl Lease {
    /// Stores the renewed credential. The issuer has already replaced the old one, so this outlasts a short outage.
    pub async fn renew(self, secret: &impl Serialize) -> Result<()> {
        let secret = self.vault.encrypt("secret", &self.connection.account, secret)?;
        let (store, connection) = (self.vault.store().clone(), self.connection.clone());
        let write = move || {
            let (store, connection, secret) = (store.clone(), connection.clone(), secret.clone());
            async move {
                let sql = "UPDATE connections SET secret = $3 WHERE id = $1 AND connection = $2";
                store.run(sql, args![connection.account.id, connection.id, secret.as_slice()]).await.map(drop)
            }
        };
        let _ = self.vault.store().persist("a user's renewed token", write).await;
        Ok(())
    }

    /// Ends the connection. `rest` is what the next one should know of it.
    pub async fn end(self, rest: &impl Serialize) -> Result<()> {
        let Connection { id, account, .. } = &*self.connection;
        let rest = self.vault.encrypt("secret", account, rest)?;
        let mut tx = self.vault.store().change(Topic::Keys).await?;
        let revision = tx.lock(Topic::Keys).await?;
        let sql = "UPDATE connections SET connection = NULL, secret = $3, revision = $4 \
                   WHERE id = $1 AND connection = $2 RETURNING id";
        match tx.one(sql, args![account.id, *id, rest.as_slice(), revision]).await? {
            Some(_) => self.vault.commit(tx, account).await,
            None => Ok(()),
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (store, id, until) = (self.vault.store().clone(), self.connection.account.id.clone(), self.until);
        if tokio::runtime::Handle::try_current().is_ok() {
            // If this fails, the lease runs out by itself.
            self.vault.store().spawn(async move {
                let sql = "UPDATE connections SET leased_until = 0 WHERE id = $1 AND leased_until = $2";
                let _ = store.run(sql, args![id, until]).await;
            });
        }
    }
}

async fn add_row(tx: &mut Tx, account: &Account) -> Result<()> {
    let sql = "INSERT INTO connections (id, person, upstream, place, leased_until, revision) \
               VALUES ($1, $2, $3, $4, 0, 0) ON CONFLICT (id) DO NOTHING";
    tx.run(sql, args![account.id, account.person, account.upstream, account.place]).await.map(drop)
}

fn bound(column: &str, account_id: &str, place: &str) -> String {
    format!("{column} {account_id} {place}")
}
