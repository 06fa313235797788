//! How each upstream has fared with this process's requests. Nothing is probed: a probe has no user's credential.

use dashmap::DashMap;
use serde::Serialize;

use crate::text;
use crate::units::Time;

const MAX_CAUSE: usize = 500;

/// By upstream name.
#[derive(Default)]
pub struct HealthBoard(DashMap<String, Health>);

#[derive(Debug, Clone, Default, Serialize)]
pub struct Health {
    pub state: HealthState,
    /// When it entered that state.
    pub since: Option<Time>,
    /// Kept after the upstream has recovered.
    pub last_error: Option<LastError>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum HealthState {
    /// No request has been sent to it yet.
    #[default]
    Unknown,
    Up,
    /// Its last request got no response.
    Down,
}

#[derive(Debug, Clone, Serialize)]
pub struct LastError {
    pub time: Time,
    /// Masked.
    pub cause: String,
}

impl HealthBoard {
    pub fn of(&self, upstream: &str) -> Health {
        self.0.get(upstream).map(|health| health.clone()).unwrap_or_default()
    }

    pub fn state(&self, upstream: &str) -> HealthState {
        self.0.get(upstream).map_or(HealthState::Unknown, |health| health.state)
    }

    pub fn note_response(&self, upstream: &str) {
        if self.state(upstream) != HealthState::Up {
            self.0.entry(upstream.to_owned()).or_default().enter(HealthState::Up);
        }
    }

    /// `cause` must be masked.
    pub fn note_failure(&self, upstream: &str, cause: &str) {
        let mut health = self.0.entry(upstream.to_owned()).or_default();
        health.enter(HealthState::Down);
        health.last_error = Some(LastError { time: chrono::Utc::now(), cause: text::clip(cause, MAX_CAUSE).into() });
    }
}

impl Health {
    fn enter(&mut self, state: HealthState) {
        if self.state != state {
            (self.state, self.since) = (state, Some(chrono::Utc::now()));
        }
    }
}

impl HealthState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::Up => "up",
            Self::Down => "down",
        }
    }
}
