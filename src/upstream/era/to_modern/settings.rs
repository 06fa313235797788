//! What a legacy client sets after `initialize`: its log level and its subscriptions. These live in one process.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::session::Session;
use crate::units::Size;
use crate::upstream::failure::Failure;

/// Past this, the older half of those with no standing stream is forgotten.
const MAX_SESSIONS: usize = 20_000;
/// The most bytes of URIs that one session subscribes to.
const MAX_SUBSCRIBED: usize = 32 << 10;
/// How long `resources/subscribe` waits for the server to take it up, so that no update after it is missed.
const TAKE_UP: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Sessions(RwLock<HashMap<u64, (Instant, Arc<Settings>)>>);

#[derive(Default)]
pub struct Settings {
    /// As JSON text.
    pub level: Mutex<Option<&'static str>>,
    /// Each standing stream holds a receiver.
    pub subscribed: watch::Sender<BTreeSet<String>>,
    /// The URIs that the server was last asked for, once it has answered.
    pub taken_up: watch::Sender<BTreeSet<String>>,
    pub ended: CancellationToken,
}

impl Sessions {
    pub fn find(&self, session: &Session) -> Option<Arc<Settings>> {
        self.0.read().get(&session.number).map(|(_, settings)| settings.clone())
    }

    pub fn keep(&self, session: &Session) -> Result<Arc<Settings>, Failure> {
        let mut sessions = self.0.write();
        if sessions.len() >= MAX_SESSIONS && !sessions.contains_key(&session.number) {
            let idle = sessions.iter().filter(|(_, (_, settings))| settings.subscribed.receiver_count() == 0);
            let mut idle: Vec<_> = idle.map(|(number, (used, _))| (*used, *number)).collect();
            if idle.is_empty() {
                return Err(Failure::unsent(format!("{MAX_SESSIONS} translated sessions are listening to it")));
            }
            idle.sort_unstable();
            idle.iter().take(idle.len().div_ceil(2)).for_each(|(_, number)| _ = sessions.remove(number));
        }
        let (used, settings) = sessions.entry(session.number).or_insert_with(|| (Instant::now(), Arc::default()));
        *used = Instant::now();
        Ok(settings.clone())
    }
}

impl Settings {
    /// Adds a subscription, or takes it away.
    pub async fn subscribe(&self, uri: &str, is_wanted: bool) -> Result<(), Failure> {
        let mut is_full = false;
        self.subscribed.send_if_modified(|uris| {
            if !is_wanted {
                return uris.remove(uri);
            }
            is_full = !uris.contains(uri) && uris.iter().map(String::len).sum::<usize>() + uri.len() > MAX_SUBSCRIBED;
            !is_full && uris.insert(uri.to_owned())
        });
        if is_full {
            let limit = Size(MAX_SUBSCRIBED as u64);
            return Err(Failure::misconfigured(format!("a session may subscribe to at most {limit} of its URIs")));
        }
        if self.subscribed.receiver_count() > 0 {
            let mut taken_up = self.taken_up.subscribe();
            let _ = tokio::time::timeout(TAKE_UP, taken_up.wait_for(|uris| uris.contains(uri) == is_wanted)).await;
        }
        Ok(())
    }
}
