//! The switch that stops every call but reads: for everyone, or for one key, person or upstream, or a mix of those.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::principal::{Caller, same_person};
use crate::store::{self, Cached, Store, TableCache, Topic, Tx, args, json, row_id};
use crate::units::Time;

/// No gateway lets a call through on knowledge older than this, so a freeze that is this old is in force everywhere.
pub(crate) const SEEN_WITHIN: Duration = Duration::from_millis(500);
const MAX_FREEZES: usize = 1000;

/// Whose calls are stopped. What is left out is not narrowed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scope {
    pub key: Option<String>,
    pub upstream: Option<String>,
    /// Every key and token of this person.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
}

impl Scope {
    /// Whether some call falls under both.
    pub fn overlaps(&self, other: &Self) -> bool {
        let agree = |a: &Option<String>, b: &Option<String>| a.is_none() || b.is_none() || a == b;
        agree(&self.key, &other.key)
            && agree(&self.upstream, &other.upstream)
            && other.owner.iter().all(|it| self.has_person(it))
    }

    /// Whether this covers a call by `key`, for which `person` answers.
    pub fn has_call(&self, key: &str, person: &str, upstream: &str) -> bool {
        self.key.as_deref().is_none_or(|frozen| frozen == key)
            && self.upstream.as_deref().is_none_or(|frozen| frozen == upstream)
            && self.has_person(person)
    }

    fn has_person(&self, person: &str) -> bool {
        self.owner.as_deref().is_none_or(|frozen| same_person(frozen, person))
    }

    /// The one spelling of this scope, since a person's name may be written in any case.
    pub fn normalized(&self) -> Self {
        Self { owner: self.owner.as_deref().map(str::to_lowercase), ..self.clone() }
    }

    fn id(&self) -> store::Result<String> {
        Ok(row_id(&[json(&self.normalized())?.as_bytes()]))
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whose = match (&self.key, &self.owner) {
            (Some(key), Some(owner)) => Some(format!("key {key} of {owner}")),
            (Some(key), None) => Some(format!("key {key}")),
            (None, owner) => owner.as_ref().map(|owner| format!("owner {owner}")),
        };
        match (whose, &self.upstream) {
            (None, None) => f.write_str("every key and upstream"),
            (Some(whose), None) => f.write_str(&whose),
            (None, Some(upstream)) => write!(f, "upstream {upstream}"),
            (Some(whose), Some(upstream)) => write!(f, "{whose} on upstream {upstream}"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Freeze {
    pub scope: Scope,
    pub reason: Option<String>,
    pub by: String,
    pub since: Time,
}

/// Why a call that is not a read must not go.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Stopped {
    Frozen(Box<Freeze>),
    /// There may be a freeze that this process can't see.
    Unknown(store::Error),
}

/// The freezes in force.
#[derive(Clone)]
pub struct Freezes(Arc<TableCache<InForce>>);

#[derive(Default)]
struct InForce(watch::Sender<Vec<Freeze>>);

impl Cached for InForce {
    const TOPIC: Topic = Topic::Freezes;

    async fn load(&self, store: &Store, _since: i64) -> store::Result<()> {
        self.0.send_replace(frozen(store).await?);
        Ok(())
    }
}

impl Freezes {
    pub async fn start(store: &Store) -> store::Result<Self> {
        TableCache::start(store, InForce::default()).await.map(Self)
    }

    /// Answers at once from memory while that is current. When it is not, it asks the store, or fails closed.
    pub async fn check(&self, caller: &Caller, upstream: &str) -> Result<(), Stopped> {
        if self.0.lag() >= SEEN_WITHIN {
            Box::pin(self.0.refresh()).await.map_err(Stopped::Unknown)?;
        }
        covering(&self.0.copy.0.borrow(), caller, upstream).map_or(Ok(()), |freeze| Err(Stopped::Frozen(freeze.into())))
    }

    /// Ends when a freeze covers this caller and upstream: for a held call to wait on. Cancel-safe.
    pub async fn until_frozen(&self, caller: &Caller, upstream: &str) -> Freeze {
        let mut in_force = self.0.copy.0.subscribe();
        loop {
            if let Some(freeze) = covering(&in_force.borrow_and_update(), caller, upstream) {
                return freeze;
            }
            // `self` keeps the sender alive.
            let _ = in_force.changed().await;
        }
    }
}

fn covering(freezes: &[Freeze], caller: &Caller, upstream: &str) -> Option<Freeze> {
    freezes.iter().find(|freeze| freeze.scope.has_call(&caller.key, caller.person(), upstream)).cloned()
}

/// The freeze of everything comes first, then the oldest.
pub(crate) async fn frozen(store: &Store) -> store::Result<Vec<Freeze>> {
    let rows = store.read("SELECT body FROM freezes", args![]).await?;
    let mut freezes = rows.into_iter().map(|mut row| row.json()).collect::<store::Result<Vec<Freeze>>>()?;
    freezes.sort_by_key(|freeze| (freeze.scope != Scope::default(), freeze.since));
    Ok(freezes)
}

pub(crate) async fn freeze(tx: &mut Tx, freeze: &Freeze) -> store::Result<()> {
    tx.lock(Topic::Freezes).await?;
    let sql = "INSERT INTO freezes VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET body = $2";
    tx.run(sql, args![freeze.scope.id()?, json(freeze)?]).await?;
    let count: u64 = tx.row("SELECT COUNT(*) FROM freezes", args![]).await?.take()?;
    // The switch for everything always works.
    if count > MAX_FREEZES as u64 && freeze.scope != Scope::default() {
        return Err(store::Error::Full(format!("{MAX_FREEZES} freezes are in force; freeze more widely instead")));
    }
    Ok(())
}

/// Lifts the freeze of exactly this scope. False if there is none.
pub(crate) async fn unfreeze(tx: &mut Tx, scope: &Scope) -> store::Result<bool> {
    tx.lock(Topic::Freezes).await?;
    Ok(tx.one("DELETE FROM freezes WHERE id = $1 RETURNING id", args![scope.id()?]).await?.is_some())
}
