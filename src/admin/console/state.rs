//! What the admin port's handlers share.

use std::sync::Arc;

use axum::extract::State;
use tokio::sync::Semaphore;

use super::background::Background;
use super::chart::Traffic;
use super::problem::{Problem, Result};
use crate::admin::action::{Action, Reply};
use crate::admin::perform::{self, Admin};
use crate::analysis::report::Report;
use crate::gateway::Gateway;
use crate::principal::Who;

/// The requests that may read the audit log at once.
const MAX_READERS: usize = 4;

pub struct Console {
    pub gateway: Arc<Gateway>,
    pub readers: Arc<Semaphore>,
    pub traffic: Background<Traffic>,
    pub reports: Background<Report>,
}

pub type Shared = State<Arc<Console>>;

impl Console {
    pub fn new(gateway: Arc<Gateway>) -> Self {
        let readers = Arc::new(Semaphore::new(MAX_READERS));
        Self { gateway, readers, traffic: Background::default(), reports: Background::default() }
    }

    /// With `seed`, repeating an action that issues a key gives the same key again.
    pub async fn perform(&self, who: &Who, action: Action, seed: Option<Vec<u8>>) -> Result<Reply> {
        let (admin, who) = (Admin { seed, ..perform::of(&self.gateway) }, who.clone());
        // In a task of its own, so that a client that hangs up can't part a change from its audit record.
        let reply =
            tokio::spawn(async move { admin.perform(&who, action).await }).await.map_err(Problem::unavailable)??;
        Ok(match reply {
            Reply::Budgets(spent) => {
                let config = self.gateway.config();
                Reply::Budgets(spent.into_iter().filter_map(|usage| usage.as_configured(&config)).collect())
            }
            reply => reply,
        })
    }
}
