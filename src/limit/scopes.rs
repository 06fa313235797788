//! A bounded map from a scope's name to its state, which forgets a state only when a fresh one would be the same.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use dashmap::DashMap;
use parking_lot::Mutex;

/// Scopes in use at once, in one map.
pub const MAX_SCOPES: usize = 100_000;
const FIRST_TIDY: usize = 1024;
/// The least time between two looks through a full map.
pub const TIDY_GAP: Duration = Duration::from_secs(1);

pub(super) struct Scopes<T> {
    states: DashMap<Box<str>, T>,
    is_fresh: fn(&T) -> bool,
    /// Doubles with the scopes in use, so that tidying costs a constant per new scope.
    tidy_at: AtomicUsize,
    tidied: Mutex<Instant>,
}

impl<T> Scopes<T> {
    pub fn new(is_fresh: fn(&T) -> bool) -> Self {
        Self { states: DashMap::new(), is_fresh, tidy_at: FIRST_TIDY.into(), tidied: Instant::now().into() }
    }

    /// Uses the scope's state, which `new` makes if there is none that `fits`. `None` if the map is full.
    #[inline]
    pub fn with<R>(
        &self,
        scope: &str,
        fits: impl Fn(&T) -> bool,
        new: impl Fn() -> T,
        using: impl FnOnce(&T) -> R,
    ) -> Option<R> {
        let known = match self.states.get(scope) {
            Some(state) if fits(&state) => return Some(using(&state)),
            state => state.is_some(),
        };
        if !known && !self.has_room() {
            return None;
        }
        let mut state = self.states.entry(scope.into()).or_insert_with(&new);
        if !fits(&state) {
            *state = new();
        }
        Some(using(&state))
    }

    fn has_room(&self) -> bool {
        let size = self.states.len();
        if size >= self.tidy_at.load(Relaxed)
            && let Some(mut tidied) = self.tidied.try_lock()
            && (size < MAX_SCOPES || tidied.elapsed() >= TIDY_GAP)
        {
            self.states.retain(|_, state| !(self.is_fresh)(state));
            self.tidy_at.store((self.states.len() * 2).clamp(FIRST_TIDY, MAX_SCOPES), Relaxed);
            *tidied = Instant::now();
        }
        self.states.len() < MAX_SCOPES
    }
}
