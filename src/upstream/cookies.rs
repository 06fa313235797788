//! Whose cookies are whose. A session has its own jar, and a key has one for its requests without a session.

use std::sync::{Arc, OnceLock};

use http::{HeaderMap, HeaderName};
use quick_cache::sync::Cache;
use sha2::{Digest, Sha256};

use super::cleared::Cleared;
use crate::mcp::{Method, headers};
use crate::outbound::Jar;

/// Past this, those that are used least are dropped.
const MAX_JARS: usize = 10_000;

type Owner = [u8; 32];

pub(super) struct Jars {
    /// Made when the upstream first sets a cookie, so that other upstreams' calls cost nothing here.
    jars: OnceLock<Cache<Owner, Arc<Jar>>>,
    forwarded: Vec<HeaderName>,
}

impl Jars {
    pub fn new(forwarded: &[HeaderName]) -> Self {
        Self { jars: OnceLock::new(), forwarded: forwarded.to_vec() }
    }

    /// The jar for a request. A new session starts with a copy of its key's.
    pub fn find(&self, cleared: &Cleared) -> Option<Arc<Jar>> {
        let jar = self.jars.get()?.get(&self.owner(cleared, cleared.session()))?;
        Some(if cleared.method() == Method::Initialize { Arc::new(Jar::clone(&jar)) } else { jar })
    }

    /// Keeps the jar for the next request of the same session, which `reply` may just have opened.
    pub fn keep(&self, cleared: &Cleared, reply: &HeaderMap, jar: Arc<Jar>) {
        let opened = headers::text_of(reply, &headers::SESSION).filter(|_| cleared.method() == Method::Initialize);
        let owner = self.owner(cleared, opened.or(cleared.session()));
        let jars = self.jars.get_or_init(|| Cache::new(MAX_JARS));
        if cleared.method() == Method::Delete {
            jars.remove(&owner);
        } else {
            jars.insert(owner, jar);
        }
    }

    fn owner(&self, cleared: &Cleared, session: Option<&str>) -> Owner {
        let mut digest = Sha256::new();
        let mut add = |part: &[u8]| {
            digest.update(part.len().to_le_bytes());
            digest.update(part);
        };
        add(cleared.holder().as_bytes());
        add(session.unwrap_or_default().as_bytes());
        // One key may act for many people, and tell the upstream which by a forwarded header or by the query.
        if session.is_none() {
            add(cleared.query().unwrap_or_default().as_bytes());
            for wanted in &self.forwarded {
                add(wanted.as_ref());
                cleared.headers().filter(|(name, _)| *name == wanted).for_each(|(_, value)| add(value.as_bytes()));
            }
        }
        digest.finalize().into()
    }
}
