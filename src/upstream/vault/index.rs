//! Who has connected what, in memory, so that a call needs no query to know. It holds no secret.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::config::{Target, Upstream, UserCredential};
use crate::principal::Caller;
use crate::store::{Cached, Result, Store, Topic, args, row_id};

/// One person at one upstream.
#[derive(Clone)]
pub struct Account {
    /// Of the person and the upstream's name.
    pub id: String,
    pub(super) person: String,
    pub(super) upstream: String,
    /// Of the server and the kind of credential. A credential does not follow a name to another server.
    pub(super) place: String,
}

/// An account's credential, from when its user gives it until it ends or is replaced. Renewals leave it the same.
pub struct Connection {
    pub id: String,
    pub account: Account,
    pub ended: CancellationToken,
}

#[derive(Default)]
pub struct Index {
    /// By their accounts' ids.
    connections: RwLock<HashMap<String, Arc<Connection>>>,
    pub changed: watch::Sender<()>,
}

impl Account {
    pub fn new(caller: &Caller, upstream: &Upstream) -> Self {
        let place = match (&upstream.target, upstream.user_credential()) {
            // A command changes with each new version of its server, and can only be the operator's own.
            (Target::Program(_), _) => "command".into(),
            (_, Some(UserCredential::Pasted)) => format!("pasted {}", hex::encode(upstream.place)),
            _ => format!("login {}", hex::encode(upstream.place)),
        };
        Self { place, ..Self::named(caller, &upstream.name) }
    }

    /// Enough to disconnect an upstream, which may have left the config.
    pub fn named(caller: &Caller, upstream: &str) -> Self {
        let person = person(caller);
        let id = row_id(&[person.as_bytes(), upstream.as_bytes()]);
        Self { id, person, upstream: upstream.to_owned(), place: String::new() }
    }
}

/// All of a person's keys and tokens share a connection. A key with no owner is nobody's, whatever its name.
pub fn person(caller: &Caller) -> String {
    match &caller.owner {
        // Directories don't agree on the case of an address, but subjects that differ in case are different people.
        Some(owner) if owner.contains('@') => format!("owner {}", owner.to_ascii_lowercase()),
        Some(owner) => format!("owner {owner}"),
        None => format!("key {}", caller.key),
    }
}

impl Index {
    pub fn get(&self, account: &Account) -> Option<Arc<Connection>> {
        self.connections.read().get(&account.id).filter(|found| found.account.place == account.place).cloned()
    }

    pub fn count(&self) -> usize {
        self.connections.read().len()
    }
}

impl Cached for Index {
    const TOPIC: Topic = Topic::Keys;

    async fn load(&self, store: &Store, since: i64) -> Result<()> {
        let sql = "SELECT id, person, upstream, place, connection FROM connections WHERE revision > $1";
        let mut changes = Vec::new();
        for mut row in store.read(sql, args![since]).await? {
            let account = Account { id: row.take()?, person: row.take()?, upstream: row.take()?, place: row.take()? };
            changes.push((account, row.take::<Option<String>>()?));
        }
        let mut connections = self.connections.write();
        if since < 0 {
            let stored: HashSet<_> = changes.iter().map(|(account, _)| &account.id).collect();
            connections.extract_if(|id, _| !stored.contains(id)).for_each(|(_, lost)| lost.ended.cancel());
        }
        for (account, id) in changes {
            if connections.get(&account.id).map(|known| &known.id) == id.as_ref() {
                continue;
            }
            if let Some(old) = connections.remove(&account.id) {
                old.ended.cancel();
            }
            if let Some(id) = id {
                let ended = CancellationToken::new();
                connections.insert(account.id.clone(), Arc::new(Connection { id, account, ended }));
            }
        }
        drop(connections);
        self.changed.send_replace(());
        Ok(())
    }
}
