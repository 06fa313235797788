//! Shares an upstream's `sessions` among keys.
//!
//! A key may take all while no other wants one. At the limit, a key with fewer takes from the key with the most, until
//! they are level.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::principal::LISTER;

/// A session within its key's share is safe from other keys until it has been unused this long.
const ABANDONED: Duration = Duration::from_secs(60);

pub struct Shares {
    limit: usize,
    held: Mutex<HashMap<String, usize>>,
}

/// One of the upstream's sessions, counted against a key until this is dropped.
pub struct Permit {
    shares: Arc<Shares>,
    key: String,
}

/// What ending a peer would interrupt.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Idle,
    /// Its only streams are standing ones.
    Listening,
    Calling,
}

/// A live peer that could be ended to make room.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub key: &'a str,
    pub activity: Activity,
    pub unused_for: Duration,
    /// Whether its client would have to `initialize` again. A modern child just restarts.
    pub has_session: bool,
}

impl Shares {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, held: Mutex::default() })
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn try_acquire(self: &Arc<Self>, key: &str) -> Option<Permit> {
        let mut held = self.held.lock();
        if held.values().sum::<usize>() >= self.limit {
            return None;
        }
        *held.entry(key.to_owned()).or_default() += 1;
        Some(Permit { shares: self.clone(), key: key.to_owned() })
    }

    /// The index of the peer that must give way to a new one for `key`, if any must.
    pub fn choose(&self, key: &str, candidates: &[Candidate]) -> Option<usize> {
        let held = self.held.lock();
        let count = |key: &str| held.get(key).copied().unwrap_or(0);
        // The harm of ending a peer, or `None` if `key` may not end it.
        let harm = |peer: &Candidate| {
            let (is_own, holds_more) = (peer.key == key, count(peer.key) > count(key));
            let is_over_its_share = count(peer.key) > count(key) + 1;
            let is_spare = !peer.has_session || peer.unused_for >= ABANDONED;
            match peer.activity {
                // Fetching an endpoint's shared lists must never cost a caller a session that it uses.
                Activity::Idle | Activity::Listening if peer.key == LISTER && !is_own => Some(0),
                activity if key == LISTER => (activity == Activity::Idle && is_spare).then_some(0),
                Activity::Idle if is_spare && (is_own || holds_more) => Some(0),
                Activity::Idle if is_over_its_share => Some(1),
                Activity::Listening if is_over_its_share => Some(2),
                Activity::Idle if is_own => Some(3),
                Activity::Calling if is_over_its_share => Some(4),
                _ => None,
            }
        };
        let ranked = candidates
            .iter()
            .enumerate()
            .filter_map(|(index, peer)| Some((harm(peer)?, Reverse(count(peer.key)), Reverse(peer.unused_for), index)));
        ranked.min().map(|(.., index)| index)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut held = self.shares.held.lock();
        held.entry(std::mem::take(&mut self.key)).and_modify(|count| *count -= 1);
        held.retain(|_, count| *count > 0);
    }
}

#[cfg(test)]
mod tests {
    use super::Activity::*;
    use super::*;

    /// Each peer is a key, an activity and the seconds since its use.
    fn chosen(key: &str, peers: &[(&str, Activity, u64)]) -> Option<usize> {
        let shares = Shares::new(peers.len());
        let _permits: Vec<_> = peers.iter().map(|(key, ..)| shares.try_acquire(key).unwrap()).collect();
        assert!(shares.try_acquire(key).is_none());
        let candidates = peers.iter().map(|&(key, activity, seconds)| Candidate {
            key,
            activity,
            unused_for: Duration::from_secs(seconds),
            has_session: true,
        });
        shares.choose(key, &candidates.collect::<Vec<_>>())
    }

    #[test]
    fn a_key_over_its_share_gives_up_its_least_active_session() {
        assert_eq!(chosen("b", &[("a", Calling, 9), ("a", Listening, 5), ("a", Idle, 1)]), Some(2));
        assert_eq!(chosen("b", &[("a", Calling, 9), ("a", Listening, 5), ("c", Idle, 1)]), Some(1));
        assert_eq!(chosen("b", &[("a", Calling, 1), ("a", Calling, 5)]), Some(1));
    }

    #[test]
    fn a_key_at_its_share_ends_only_its_own_idle_sessions() {
        assert_eq!(chosen("a", &[("b", Idle, 900), ("a", Idle, 1)]), Some(1));
        assert_eq!(chosen("a", &[("b", Idle, 900), ("a", Listening, 1)]), None);
        assert_eq!(chosen("a", &[("b", Listening, 9), ("b", Idle, 9), ("a", Listening, 1)]), None);
    }

    #[test]
    fn the_session_for_shared_lists_gives_way_first_and_takes_only_a_spare_one() {
        assert_eq!(chosen("b", &[("a", Idle, 1), (LISTER, Listening, 0)]), Some(1));
        assert_eq!(chosen("b", &[(LISTER, Calling, 0)]), None);
        assert_eq!(chosen(LISTER, &[("a", Idle, 1), ("a", Listening, 900), ("a", Calling, 900)]), None);
        assert_eq!(chosen(LISTER, &[("a", Idle, 60)]), Some(0));
    }

    #[test]
    fn with_more_keys_than_sessions_only_an_abandoned_one_gives_way() {
        assert_eq!(chosen("c", &[("a", Idle, 59), ("b", Listening, 900)]), None);
        assert_eq!(chosen("c", &[("a", Idle, 60), ("b", Listening, 900)]), Some(0));
    }
}
