//! The sessions that Tidegate keeps with a legacy server for modern clients.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::session::{Lease, Miss, Session};
use crate::config::Target;
use crate::mcp::meta;
use crate::upstream::era::envelope::Envelope;
use crate::upstream::era::sender::Sender;
use crate::upstream::failure::Failure;

/// At either limit, the session that has been idle longest gives way.
const MAX_SESSIONS: usize = 4096;
const MAX_SESSIONS_PER_KEY: usize = 256;

/// Filled by whichever request opens the session.
type Slot = Arc<OnceCell<Arc<Session>>>;

#[derive(Default)]
pub struct Pool {
    /// By [`Pool::variant`], each with its key.
    slots: Mutex<HashMap<u64, (String, Slot)>>,
    /// Randomly keyed, so that no caller can aim at another's session.
    hasher: RandomState,
    closing: CancellationToken,
    tasks: TaskTracker,
}

impl Pool {
    /// The caller's session, which is opened if there is none.
    pub async fn lease(&self, sender: &Sender, request: &Envelope<'_>) -> Result<Lease, Miss> {
        let variant = self.variant(sender, request);
        let slot = self.slot(variant, &sender.cleared().caller().key)?;
        let open = || Box::pin(Session::open(sender, request, self.closing.child_token(), &self.tasks));
        if let Some(lease) = slot.get_or_try_init(open).await?.lease() {
            return Ok(lease);
        }
        self.slots.lock().retain(|_, (_, other)| !Arc::ptr_eq(other, &slot));
        Err(Miss::SessionEnded)
    }

    /// Ends every session, and waits until the server has been told.
    pub async fn close(&self) {
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// A hash of all that the server is told of the caller, and may fix for a session.
    fn variant(&self, sender: &Sender, envelope: &Envelope<'_>) -> u64 {
        let (cleared, mut hasher) = (sender.cleared(), self.hasher.build_hasher());
        (cleared.holder(), envelope.meta.get(meta::CAPABILITIES), cleared.query()).hash(&mut hasher);
        if let Target::Remote(remote) = &cleared.request().upstream.target {
            for name in &remote.forward_headers {
                cleared.request().headers.get_all(name).iter().for_each(|value| (name, value).hash(&mut hasher));
            }
        }
        hasher.finish()
    }

    fn slot(&self, variant: u64, key: &str) -> Result<Slot, Failure> {
        let mut slots = self.slots.lock();
        if let Some((_, slot)) = slots.get(&variant) {
            return Ok(slot.clone());
        }
        let is_wanted = |slot: &Slot| slot.get().map_or(Arc::strong_count(slot) > 1, |it| !it.ended.is_cancelled());
        slots.retain(|_, (_, slot)| is_wanted(slot));
        let has_its_share = slots.values().filter(|(owner, _)| owner == key).count() >= MAX_SESSIONS_PER_KEY;
        if has_its_share || slots.len() >= MAX_SESSIONS {
            let sessions = slots.values().filter(|(owner, _)| !has_its_share || owner == key);
            let idle = sessions.filter_map(|(_, slot)| Some((slot.get()?.idle_since()?, slot.get()?)));
            if !idle.min_by_key(|(since, _)| *since).is_some_and(|(_, session)| session.end_if_idle()) {
                return Err(Failure::unsent("all the sessions that translation may keep with it are in use"));
            }
        }
        Ok(slots.entry(variant).or_insert((key.to_owned(), Slot::default())).1.clone())
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.closing.cancel();
    }
}
